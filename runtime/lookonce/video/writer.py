"""H.264 video that browsers play."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.frames import Frame, Pixels
from lookonce.video.reader import DEFAULT_FPS

# An MP4 file grows in fragments that each play by themselves, and becomes an ordinary one when it is closed.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "500000"}
CONTAINERS = {
    ".mp4": ("mp4", _MP4),
    ".m4v": ("mp4", _MP4),
    ".mov": ("mov", _MP4),
    ".mkv": ("matroska", {"cluster_time_limit": "500"}),
}
MAX_VIDEO_SIDE = 4096  # what browsers' hardware decoders take

_TICK_S = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers


class VideoWriter:
    """Writes BGR frames to an .mp4, .mov or .mkv file, which it replaces. Close it, or use it in a `with` block.

    The video has the first frame's size, made even; frames of other sizes are fitted into it.
    If the process is killed, what reached the file still plays.

    Args:
        path: The file. It is made when the first frame comes.
        fps: The rate of frames that come with no time of their own.
        live: Hold no frames back, and spend less time on each, for a larger file.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float = DEFAULT_FPS, *, live: bool = False) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in CONTAINERS:
            raise InvalidValueError(f"{self.path} cannot hold H.264; expected {', '.join(CONTAINERS)}.")
        self.size_bytes = 0
        """Of the frames that have been encoded."""
        self._fps, self._live = fps, live
        self._container: Any = None
        self._stream: Any = None
        self._reformatter: Any = None
        self._first_s: float | None = None
        self._last_tick: int | None = None
        self._step_ticks = round(1 / fps / _TICK_S)

    def write(self, bgr: Pixels, time_s: float | None = None) -> None:
        """Add a frame. `time_s` is when it is shown, on any clock that runs forward."""
        import av

        frame = Frame(bgr)
        with self._clear_errors():
            if self._container is None:
                self._open(frame.width, frame.height)
            fitted = np.ascontiguousarray(_fitted(bgr, self._stream.width, self._stream.height))
            picture = self._reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(fitted, format="bgr24"),
                format="yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
                threads=1,
            )
            picture.pts, picture.time_base = self._tick(time_s), _TICK_S
            self._encode(picture)

    def close(self) -> None:
        """Finish the file. Closing twice is harmless."""
        if self._container is None:
            return
        with self._clear_errors():
            try:
                self._encode(None)
            finally:
                container, self._container, self._stream = self._container, None, None
                container.close()

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, width: int, height: int) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        form, options = CONTAINERS[self.path.suffix.lower()]
        # Without B-frames, frames are stored in the order they are shown, so a file that is cut anywhere is whole.
        speed = {"preset": "superfast", "tune": "zerolatency"} if self._live else {"preset": "veryfast"}
        self._container = av.open(f"file:{self.path}", "w", form, container_options={**options, "flush_packets": "1"})
        self._stream = self._container.add_stream(
            "libx264", Fraction(self._fps).limit_denominator(1001), {**speed, "crf": "23", "bf": "0", "g": "60"}
        )
        shrink = min(1.0, MAX_VIDEO_SIDE / max(width, height))
        self._stream.width, self._stream.height = (max(2, (round(side * shrink) + 1) & ~1) for side in (width, height))
        codec = self._stream.codec_context
        codec.pix_fmt, codec.time_base = "yuv420p", _TICK_S
        codec.thread_type = "SLICE" if self._live else "FRAME"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self._reformatter = VideoReformatter()

    def _tick(self, time_s: float | None) -> int:
        if self._last_tick is None:
            self._first_s, tick = time_s, 0
        elif time_s is None or self._first_s is None:
            tick = self._last_tick + self._step_ticks
        else:
            # At least a millisecond on, which is the finest time that Matroska stores.
            tick = max(round((time_s - self._first_s) / _TICK_S), self._last_tick + 90)
            self._step_ticks = tick - self._last_tick
        self._last_tick = tick
        return tick

    def _encode(self, picture: Any) -> None:
        for packet in self._stream.encode(picture):
            packet.duration = self._step_ticks  # or players leave out the last frame
            self.size_bytes += packet.size
            self._container.mux(packet)

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            raise cannot_write(self.path, error) from error


def cannot_write(path: object, error: Any) -> LookonceError:
    """The error for an output that failed with an `OSError` or with one of FFmpeg's."""
    return LookonceError(f"{path} cannot be written: {error.strerror}. Make room, or choose another place for it.")


def _fitted(bgr: Pixels, width: int, height: int) -> Any:
    """`bgr` at this size, with its proportions kept."""
    fitted: Any = bgr
    if not (0 <= height - bgr.shape[0] <= 1 and 0 <= width - bgr.shape[1] <= 1):
        scale = min(height / bgr.shape[0], width / bgr.shape[1])
        size = max(1, round(bgr.shape[1] * scale)), max(1, round(bgr.shape[0] * scale))
        fitted = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    rows, columns = height - fitted.shape[0], width - fitted.shape[1]
    if not rows and not columns:
        return fitted
    top, left = rows // 2, columns // 2
    return cv2.copyMakeBorder(fitted, top, rows - top, left, columns - left, cv2.BORDER_CONSTANT)
