"""What every reader gives, and the steps from there to the frame that the detector sees."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from lookonce.errors import LookonceError
from lookonce.frames import Frame

Box = tuple[int, int, int, int]

_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


@dataclass(frozen=True)
class Capture:
    """A decoded frame. Its pixels are converted on demand, so that a frame which is thinned out costs less."""

    frame: Callable[[], Frame]  # a camera's is valid until its next frame; a file's, always and on any thread
    time_s: float  # into a file; for a live source, `time.monotonic()` at capture
    decode_ms: float = 0.0
    skipped: int = 0  # frames that a live reader dropped since the last one


Reader = Callable[[threading.Event], Generator[Capture, None, None]]
"""Opens its source and yields frames, until that ends or fails, or the event is set."""


class CameraError(LookonceError):
    """A live source failed. It is tried again, after at least `wait_s`. Its text holds no password."""

    def __init__(self, message: str, wait_s: float = 0.0) -> None:
        super().__init__(message)
        self.wait_s = wait_s

    @classmethod
    def bad_login(cls) -> CameraError:
        # Cameras lock an account after a burst of wrong passwords.
        return cls("the camera refused the user name or password", wait_s=30)

    @classmethod
    def silent(cls, timeout_s: float) -> CameraError:
        return cls(f"no frame came for {timeout_s:g} s")


class Thinner:
    """Lets frames through at no more than `fps`, on average."""

    def __init__(self, fps: float | None) -> None:
        self._period_s = 1 / fps if fps else 0.0
        self._due_s = -float("inf")

    def keeps(self, time_s: float) -> bool:
        # The slack keeps every frame of a source at this very rate, whose frames come a little early or late.
        if self._period_s and time_s < self._due_s - min(self._period_s / 2, 0.015):
            return False
        self._due_s = (time_s if time_s > self._due_s + self._period_s else self._due_s) + self._period_s
        return True


def with_yuv(frame: Frame, variant: str | None) -> Frame:
    """`frame`, read by one of `YUV_VARIANTS`."""
    if variant is None:
        return frame
    return replace(frame, matrix="bt709" if "709" in variant else "bt601", full_range=variant.endswith("full"))


def resized(frame: Frame, size: tuple[int, int] | None) -> Frame:
    if size is None or size == (frame.width, frame.height):
        return frame
    pixels, form = (frame.to_bgr(), "bgr") if frame.format in ("nv12", "yuyv") else (frame.pixels, frame.format)
    return replace(frame, pixels=cv2.resize(pixels, size), format=form)  # type: ignore[arg-type]


def turned(frame: Frame, degrees: int) -> Frame:
    """`frame` turned clockwise by 0, 90, 180 or 270 degrees."""
    if not degrees:
        return frame
    if frame.format == "nv12":
        return _nv12(frame, *(cv2.rotate(plane, _TURNS[degrees]) for plane in _planes(frame)))
    if frame.format == "yuyv":  # its pixels share their colour along a row
        frame = Frame(frame.to_bgr())
    return replace(frame, pixels=cv2.rotate(frame.pixels, _TURNS[degrees]))


def cropped(frame: Frame, crop: Box | None) -> tuple[Frame, tuple[int, int]]:
    """The part of `frame` within (x, y, width, height), and that part's (left, top)."""
    if crop is None:
        return frame, (0, 0)
    left, top, width, height = crop
    if left >= frame.width or top >= frame.height:
        raise LookonceError(
            f"the crop starts at x={left}, y={top}, outside the frame of {frame.width}x{frame.height}; "
            "expected X,Y,WIDTH,HEIGHT within it"
        )
    right, bottom = left + width, top + height
    if frame.format in ("nv12", "yuyv"):  # pairs of pixels share their colour
        left, top, right, bottom = left & ~1, top & ~1, right + right % 2, bottom + bottom % 2
    if frame.format == "nv12":
        luma, chroma = _planes(frame)
        part = _nv12(frame, luma[top:bottom, left:right], chroma[top // 2 : bottom // 2, left // 2 : right // 2])
    else:
        part = replace(frame, pixels=frame.pixels[top:bottom, left:right])
    return part, (left, top)


def _planes(frame: Frame) -> tuple[Any, Any]:
    """NV12's Y (H, W) and UV (H/2, W/2, 2)."""
    return frame.pixels[: frame.height], frame.pixels[frame.height :].reshape(frame.height // 2, -1, 2)


def _nv12(like: Frame, luma: Any, chroma: Any) -> Frame:
    return replace(like, pixels=np.concatenate([luma, chroma.reshape(len(chroma), -1)]))
