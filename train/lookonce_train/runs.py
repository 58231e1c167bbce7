"""The run folder: making one, and finding one again to resume it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from lookonce import atomic
from lookonce.errors import LookonceError
from lookonce_train.checkpoint import (
    FORMAT_VERSION,
    LAST,
    Checkpoint,
    Identity,
    read_checkpoint,
    reporting_damage,
    require_known_version,
)
from lookonce_train.settings import TrainSettings
from lookonce_train.state import Share

SETTINGS = "lookonce-run.json"  # also what tells a run from a folder that is not ours to overwrite


@dataclass(frozen=True)
class Run:
    """A run that is about to start or to go on. Nothing is written until `create`."""

    folder: Path
    settings: TrainSettings
    resumed: bool
    overwrite: bool
    last: Checkpoint | None  # None if it has not got as far as its first checkpoint

    @classmethod
    def open(cls, folder: Path, settings: TrainSettings, *, resume: bool, overwrite: bool) -> Run:
        path = folder / SETTINGS
        if not resume:
            if _is_run(folder) and not overwrite:
                raise LookonceError(
                    f"{folder} already holds a run. Choose another --out, or pass --resume to go on with it, "
                    "or --overwrite to replace it."
                )
            for start in filter(None, (settings.init, settings.backbone_weights)):
                if overwrite and Path(start).resolve().is_relative_to(folder.resolve()):
                    raise LookonceError(
                        f"--overwrite would delete {start}, the weights to start from. Use another --out."
                    )
            atomic.require_vacant(folder, marker=SETTINGS, overwrite=overwrite)
            return cls(folder, settings, False, overwrite, None)
        if overwrite:
            raise LookonceError("Both --resume and --overwrite were given. Give one of them.")
        if not _is_run(folder):
            raise LookonceError(f"{folder} holds no run to resume. Check --out, or leave out --resume to start one.")
        with reporting_damage(path):
            stored = json.loads(path.read_bytes())
            require_known_version(path, stored["format_version"])
            earlier = TrainSettings(**stored["settings"])
        last = read_checkpoint(folder / LAST) if (folder / LAST).exists() else None
        return cls(folder, settings.resuming(earlier), True, False, last)

    def require_same_work(self, identity: Identity, share: Share) -> None:
        """Refuse to resume on other pictures, labels or classes, or with another number of processes."""
        assert self.last
        with reporting_damage(self.folder / LAST):
            earlier = Share(**self.last.notes.get("share", asdict(share)))  # format 1 has none
        if earlier.processes != share.processes:
            raise LookonceError(
                f"{self.folder} was trained by {earlier.processes} process(es), not {share.processes}. Resume it with "
                f"as many, or start another run from its weights with --init {self.folder}."
            )
        if (self.last.identity, earlier) != (identity, share):
            raise LookonceError(
                f"{self.folder} was trained on other pictures, labels or classes than these. Resume it on its own "
                f"data, or start another run from its weights with --init {self.folder}."
            )

    def create(self, batch: int) -> None:
        """Write the settings, in a new folder unless the run is resumed. With `batch`, it resumes alike anywhere."""
        stored = {"format_version": FORMAT_VERSION, "settings": replace(self.settings, batch=batch).to_json()}
        content = json.dumps(stored, indent=2).encode() + b"\n"
        if self.resumed:
            for draft in self.folder.glob(".*.tmp"):  # of a write that was killed
                draft.unlink()
            atomic.write_file(self.folder / SETTINGS, content)
        else:
            with atomic.new_folder(self.folder, marker=SETTINGS, overwrite=self.overwrite) as draft:
                atomic.write_file(draft / SETTINGS, content)


def _is_run(folder: Path) -> bool:
    return (folder / SETTINGS).is_file()
