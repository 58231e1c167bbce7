"""Where each output goes. It is all settled before the first frame: no name twice, and never an input's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.pictures import PICTURE_SUFFIXES
from lookonce.video.inputs import Input
from lookonce.video.rotation import find_numbered, marker_of
from lookonce.video.writer import CONTAINERS

SAVED_PICTURE_SUFFIXES = PICTURE_SUFFIXES - {".jfif", ".pgm"}
_LONGEST_STEM_BYTES = 180


@dataclass(frozen=True)
class Target:
    """A file. A `series` is pictures that are numbered after it; a `live` one rotates under the size cap."""

    path: Path
    kind: Literal["video", "picture", "series", "lines"]
    live: bool = False


def plan_saving(inputs: Sequence[Input], save: str | os.PathLike[str]) -> dict[Input, Target]:
    """For `--save`: a video's name, a picture's name or a folder. Where several share a name, each adds its own."""
    path = Path(save)
    suffix = path.suffix.lower()
    if not suffix or path.is_dir() or os.fspath(save).endswith(os.sep):
        names = _Names(path, "")
        return {
            each: names.target(each, _picture_suffix(each), "picture") if each.still else names.video(each, ".mp4")
            for each in inputs
        }
    if suffix in CONTAINERS:
        moving = [each for each in inputs if not each.still]
        stills = dict.fromkeys((each for each in inputs if each.still), Target(path, "video"))
        names = _Names(path.parent, path.stem, alone=len(inputs) == 1)
        return stills | {each: names.video(each, path.suffix) for each in moving}
    if suffix in SAVED_PICTURE_SUFFIXES:
        names = _Names(path.parent, path.stem, alone=len(inputs) == 1)
        return {each: names.target(each, path.suffix, "picture" if each.still else "series") for each in inputs}
    raise InvalidValueError(
        f"--save is {path}; expected a video (.mp4, .mkv, .mov), a picture (.jpg, .png) or a folder."
    )


def plan_collecting(inputs: Sequence[Input], folder: Path) -> dict[Input, Target]:
    """For `--collect`: a series for each video and camera."""
    names = _Names(folder, "")
    return {each: names.target(each, ".jpg", "series") for each in inputs if not each.still}


def plan_lines(path: Path, live: bool) -> Target:
    # A device, a pipe or a link, such as /dev/stdout, must not be renamed.
    return Target(path, "lines", live and not path.is_symlink() and (path.is_file() or not path.exists()))


def check_targets(targets: Iterable[Target], protected: Iterable[Path], *, overwrite: bool) -> None:
    """Refuse a target that is one of the `protected` files or another target, or that exists and is not to go.

    What a camera wrote in an earlier run stays, under the cap, so that a service can start again unasked.
    """
    kept = {_identity(path): path for path in protected if path.exists()}
    claimed: set[tuple[Path, bool]] = set()
    for target in targets:
        series = target.kind == "series"
        if (claim := (target.path.resolve(), series)) in claimed:
            raise LookonceError(f"Two outputs would both be {target.path}. Give each a path of its own.")
        claimed.add(claim)
        files = [] if series else [target.path]
        files += find_numbered(target.path).values() if series or target.live else []
        for file in filter(Path.exists, files):
            if file.is_dir():
                raise LookonceError(f"{file} is a folder; expected the name of a file.")
            if _identity(file) in kept:
                raise LookonceError(f"{file} is an input of this run, so it cannot be an output. Choose another path.")
            continued = target.live and marker_of(target.path).exists()
            if file.is_file() and file.stat().st_size and not (overwrite or continued):
                raise LookonceError(f"{file} already exists. Choose another path, or pass --overwrite to replace it.")


def _identity(path: Path) -> tuple[int, int]:
    """The same for every link to a file."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _picture_suffix(each: Input) -> str:
    return each.path.suffix if each.path and each.path.suffix.lower() in SAVED_PICTURE_SUFFIXES else ".jpg"


class _Names:
    """File names in a folder that differ even where case does not count."""

    def __init__(self, folder: Path, prefix: str, alone: bool = False) -> None:
        self._folder, self._prefix, self._alone = folder, prefix, alone
        self._taken: set[str] = set()
        self._copies: dict[str, int] = {}

    def video(self, each: Input, suffix: str) -> Target:
        return self.target(each, suffix, "video")

    def target(self, each: Input, suffix: str, kind: Literal["video", "picture", "series"]) -> Target:
        stem = self._prefix if self._alone else "-".join(filter(None, (self._prefix, _stem_of(each))))
        name, key = stem + suffix, (stem + suffix).casefold()
        while name.casefold() in self._taken:
            self._copies[key] = self._copies.get(key, 1) + 1
            name = f"{stem}-{self._copies[key]}{suffix}"
        self._taken.add(name.casefold())
        return Target(self._folder / name, kind, each.source.live)


def _stem_of(each: Input) -> str:
    """A file keeps its name, unless it is the whole of a named source. A label loses all but letters and digits."""
    source = each.source
    if each.path is not None and not (source.name and each.path == Path(source.location)):
        stem = each.path.stem
    else:
        stem = re.sub(r"[^\w-]+", "_", source.label).strip("_-") or "camera"
    return stem if len(os.fsencode(stem)) <= _LONGEST_STEM_BYTES else stem[: _LONGEST_STEM_BYTES // 4]
