"""From sources to what is really read: each camera, and each file of each folder and glob."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.pictures import is_picture
from lookonce.video.passwords import redact
from lookonce.video.reader import is_video
from lookonce.video.source import PIPELINE_PREFIX, Source


@dataclass(frozen=True, eq=False)
class Input:
    """One file, camera or pipeline."""

    source: Source
    path: Path | None = None

    @property
    def label(self) -> str:
        return self.source.label if self.source.name or self.path is None else str(self.path)

    @property
    def still(self) -> bool:
        """Whether it is one picture."""
        return self.path is not None and is_picture(self.path) and not self.source.live


def list_inputs(sources: Iterable[Source]) -> list[Input]:
    """Each camera, and each file of each folder and glob. A location that does not exist is an error."""
    inputs = []
    for source in sources:
        paths = list_files(source) if source.kind == "files" else [None]
        if source.replay and len(paths) > 1:
            raise InvalidValueError(f"{source.label} holds {len(paths):,} files; only one can be replayed.")
        inputs += [Input(source, path) for path in paths]
    return inputs


def list_files(source: Source) -> list[Path]:
    """The pictures and videos of a file, folder (with those below it) or glob, in natural order."""
    text, shown = source.location, redact(source.location)
    if os.path.lexists(text):  # Path.exists raises, and so quotes, a text that is too long for a name
        if not Path(text).is_dir():
            return [Path(text)]
        matches = [text]
    else:
        matches = glob.glob(os.path.expanduser(text), recursive=True)  # noqa: PTH111, PTH207
    if not matches and "!" in text:
        raise LookonceError(f"A source is no file. If it is a GStreamer pipeline, put {PIPELINE_PREFIX} before it.")
    if not matches:
        raise LookonceError(
            f"{shown} does not exist; expected a picture, video, folder, glob or camera (0, csi://0, rtsp://...)."
        )
    found = {path for match in matches for path in _files_below(match) if is_picture(path) or is_video(path)}
    if not found:
        raise LookonceError(f"{shown} holds no pictures or videos; expected files such as .jpg, .png or .mp4.")
    return sorted(found, key=_natural_order)


def _files_below(top: str) -> Iterable[Path]:
    if not Path(top).is_dir():
        yield Path(top)
        return
    seen = set()

    def refuse(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise error

    for folder, below, names in os.walk(top, onerror=refuse, followlinks=True):
        seen.add(Path(folder).resolve())
        below[:] = [name for name in below if name[0] != "." and Path(folder, name).resolve() not in seen]
        yield from (Path(folder, name) for name in names)


def _natural_order(path: Path) -> tuple[list[Any], str]:
    """frame2 comes before frame10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
