"""The pictures that calibration works on, preprocessed once and kept on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from lookonce.frames import Pixels
from lookonce.preprocess import Placement, preprocess
from lookonce.progress import Progress
from lookonce.spec import InputSpec
from lookonce_data import Sample
from lookonce_export.int8.scales import Floats


@dataclass(frozen=True)
class Origin:
    """Where a picture comes from."""

    source: str
    name: str
    stretch: int  # pictures of one source with the same number may be near copies
    held_out: bool
    sample: Sample | None = None  # its labels, with the model's class ids


@dataclass(frozen=True)
class Picture:
    origin: Origin
    at: Placement
    digest: bytes
    offset: int


class Spool:
    """Every input is a grey level times `spec.scale`, so a byte a value holds it exactly."""

    def __init__(self, spec: InputSpec, file: IO[bytes]) -> None:
        self.spec, self._file = spec, file

    def add(self, origin: Origin, frame: Pixels) -> Picture:
        values, at = preprocess(self.spec, frame)
        content = np.rint(values / np.float32(self.spec.scale)).astype(np.uint8).tobytes()
        offset = self._file.seek(0, 2)
        self._file.write(content)
        return Picture(origin, at, hashlib.sha256(content).digest(), offset)

    def levels(self, picture: Picture) -> Pixels:
        """(3, H, W), in the model's order of channels."""
        self._file.seek(picture.offset)
        content = self._file.read(3 * self.spec.height * self.spec.width)
        return np.frombuffer(content, np.uint8).reshape(3, self.spec.height, self.spec.width)

    def input(self, picture: Picture) -> Floats:
        """Just what `preprocess` gave."""
        values: Floats = np.multiply(self.levels(picture), np.float32(self.spec.scale), dtype=np.float32)
        return values

    def inputs(self, pictures: Iterable[Picture], stage: str, progress: Progress) -> Iterator[Floats]:
        listed = list(pictures)
        for done, picture in enumerate(listed):
            progress(stage, done, len(listed))
            yield self.input(picture)
