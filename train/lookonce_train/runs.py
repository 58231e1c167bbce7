"""The run folder: making one, and finding one again to resume it."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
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

    def require_same_data(self, identity: Identity) -> None:
        """Refuse to resume on other pictures or classes."""
        if self.last and self.last.identity != identity:
            raise LookonceError(
                f"{self.folder} was trained on other pictures or classes than these. Resume it on its own data, "
                f"or start another run from its weights with --init {self.folder}."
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
