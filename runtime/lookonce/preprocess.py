"""From a frame to the network's input: the reference for `cuda/preprocess.cu`, and the CPU path."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce.frames import Frame, Pixels, as_frame
from lookonce.spec import InputSpec


@dataclass(frozen=True)
class Placement:
    """The rectangle of the input that a frame is resized into."""

    frame_height: int
    frame_width: int
    top: int
    left: int
    height: int
    width: int

    @property
    def offset(self) -> NDArray[np.float32]:
        """xyxy_frame = (xyxy_input − offset) × gain."""
        return np.array((self.left, self.top) * 2, np.float32)

    @property
    def gain(self) -> NDArray[np.float32]:
        return np.array((self.frame_width / self.width, self.frame_height / self.height) * 2, np.float32)

    @property
    def limit(self) -> NDArray[np.float32]:
        return np.array((self.frame_width, self.frame_height) * 2, np.float32)

    def to_frame(self, xyxy_input: NDArray[np.float32]) -> NDArray[np.float32]:
        """(N, 4) boxes in the frame's pixels, clipped to it."""
        return np.minimum(np.maximum((xyxy_input - self.offset) * self.gain, np.float32(0)), self.limit)

    def to_input(self, xyxy_frame: NDArray[np.float32]) -> NDArray[np.float32]:
        """(N, 4) boxes in the input's pixels."""
        return xyxy_frame / self.gain + self.offset


@lru_cache(maxsize=256)
def place(spec: InputSpec, frame_height: int, frame_width: int) -> Placement:
    """Where a frame of this size lands in the input."""
    height, width = spec.height, spec.width
    if spec.resize == "letterbox":
        ratio = min(height / frame_height, width / frame_width)
        whole = round if spec.rounding == "nearest" else int
        height, width = max(1, whole(frame_height * ratio)), max(1, whole(frame_width * ratio))
    top, left = ((spec.height - height) // 2, (spec.width - width) // 2) if spec.align == "center" else (0, 0)
    return Placement(frame_height, frame_width, top, left, height, width)


def preprocess(
    spec: InputSpec, frame: Frame | Pixels, out: NDArray[Any] | None = None
) -> tuple[NDArray[Any], Placement]:
    """The (3, H, W) input for a frame, float32 or written into `out`, and where the frame lies in it."""
    frame = as_frame(frame)
    at = place(spec, frame.height, frame.width)
    resized = cv2.resize(frame.to_bgr(), (at.width, at.height), interpolation=cv2.INTER_LINEAR)

    if out is None:
        out = np.empty((3, spec.height, spec.width), np.float32)
    scale = np.float32(spec.scale)
    bottom, right = at.top + at.height, at.left + at.width
    for margin in out[:, : at.top], out[:, bottom:], out[:, :, : at.left], out[:, :, right:]:
        margin[...] = np.float32(spec.pad_value) * scale
    inside = out[:, at.top : bottom, at.left : right]
    for plane, target in zip(cv2.split(resized), inside if spec.channels == "bgr" else inside[::-1], strict=True):
        np.multiply(plane, scale, out=target, dtype=np.float32)
    return out, at
