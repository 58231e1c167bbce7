"""What a `Detector` asks of the CPU path and of the CUDA path."""

from collections.abc import Callable, Sequence
from typing import Protocol

from lookonce.detections import Detections
from lookonce.frames import Frame, Pixels
from lookonce.selection import Selection
from lookonce.spec import Precision

Pending = Callable[[], list[Detections]]
"""Waits for submitted frames and gives their detections."""


class Backend(Protocol):
    """Its methods, and the `Pending`s that it gives out, are called by one thread at a time."""

    precision: Precision
    batch_size: int

    def submit(self, frames: Sequence[Frame], selection: Selection) -> Pending:
        """Start on 1 to `batch_size` frames. Their pixels are the caller's again once this returns."""

    def profile(self, frames: Sequence[Frame], selection: Selection) -> dict[str, float]:
        """Run 1 to `batch_size` frames stage by stage: stage → milliseconds."""

    def frame_buffer(self, shape: tuple[int, ...]) -> Pixels:
        """Host memory that this backend reads fastest."""

    def close(self) -> None: ...
