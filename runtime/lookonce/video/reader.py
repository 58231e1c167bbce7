"""Video files, decoded by FFmpeg. PyAV is imported only when one is opened."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

from lookonce.errors import LookonceError
from lookonce.frames import Frame, Pixels
from lookonce.video.capture import Capture, turned

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp"}
    | {".ogv", ".gif", ".mjpeg", ".mjpg", ".h264", ".h265", ".hevc"}
)
DEFAULT_FPS = 30.0

_STATES_ITS_LENGTH = ("mov", "matroska", "avi")  # for other formats, FFmpeg may guess it from the bit rate


def is_video(path: Path) -> bool:
    """By its name alone. Hidden files are not videos."""
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.name.startswith(".")


def read_video(path: str | os.PathLike[str], every: int = 1) -> Iterator[Pixels]:
    """Each `every`th frame as uint8 (H, W, 3) BGR, turned upright by the file's rotation tag.

    Raises:
        LookonceError: If it is no video; or, after the frames that could be read, if it is damaged or cut short.
    """
    for capture in islice(decode_file(Path(path)), 0, None, every):
        yield capture.frame().pixels


def count_frames(path: str | os.PathLike[str]) -> int:
    """How many frames a video has, without decoding them."""
    with open_video(Path(path)) as (container, stream):
        return int(stream.frames) or sum(packet.size > 0 for packet in container.demux(stream))


@contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """PyAV's container, and its video stream."""
    import av

    try:
        # With the prefix, a name that holds a colon is not taken for one of FFmpeg's protocols.
        with av.open(f"file:{path}", metadata_errors="ignore") as container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise LookonceError(f"{path} holds no video that can be decoded.")
            yield container, stream
    except av.FFmpegError as error:
        reason = error.strerror if isinstance(error, OSError) else "it is no picture or video, or it is damaged"
        raise LookonceError(f"{path} cannot be read: {reason}.") from error


def decode_file(path: Path, yuv: str | None = None) -> Generator[Capture, None, None]:
    """Every frame that can be decoded, with its time from the first."""
    import av

    with open_video(path) as (container, stream):
        stream.thread_type = "AUTO"
        convert, clock = BgrConverter(yuv), _Clock(float(stream.guessed_rate or DEFAULT_FPS))
        damaged, end_s, started = False, 0.0, perf_counter()
        for packet in container.demux():
            if packet.dts is not None:
                end_s = max(end_s, float((packet.dts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            damaged |= packet.is_corrupt
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                damaged = True
                continue
            for frame in frames:
                yield Capture(partial(convert, frame), clock.time_of(frame), (perf_counter() - started) * 1000)
                started = perf_counter()
        stated_s = (container.duration or 0) / av.time_base
        slack_s = 1 + 4 * max(clock.period_s, clock.longest_gap_s)  # decoding times run a few frames behind
        cut_short = container.format.name.startswith(_STATES_ITS_LENGTH) and end_s < stated_s - slack_s
        if damaged or cut_short or not clock.count:
            raise LookonceError(f"{path} is damaged or cut short: only {clock.count:,} frames could be read.")


class BgrConverter:
    """From PyAV's frames to upright BGR, by each frame's own colour tags unless `yuv` overrides them."""

    def __init__(self, yuv: str | None = None) -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()  # kept, since setting one up takes longer than a frame does
        self._colours: dict[str, Any] = {}
        if yuv:
            self._colours = {
                "src_colorspace": "ITU709" if "709" in yuv else "ITU601",
                "src_color_range": "JPEG" if yuv.endswith("full") else "MPEG",
            }

    def __call__(self, frame: Any) -> Frame:
        pixels = self._reformatter.reformat(frame, format="bgr24", threads=1, **self._colours).to_ndarray()
        return turned(Frame(pixels), clockwise_turn(frame))


def clockwise_turn(frame: Any) -> int:
    """The quarter turn, in degrees, that makes one of PyAV's frames upright."""
    return int(-round(frame.rotation / 90) % 4 * 90)


class _Clock:
    """Seconds from a file's first frame. Where time stamps are missing or start again, it goes by the frame rate."""

    def __init__(self, fps: float) -> None:
        self.period_s = 1 / fps
        self.count = 0
        self.longest_gap_s = 0.0
        self._last_s = -self.period_s
        self._offset_s = 0.0

    def time_of(self, frame: Any) -> float:
        next_s = self._last_s + self.period_s
        if frame.time is not None:
            if not self.count or frame.time + self._offset_s < self._last_s:
                self._offset_s = next_s - frame.time
            next_s = frame.time + self._offset_s
        self.longest_gap_s = max(self.longest_gap_s, next_s - self._last_s)
        self.count += 1
        self._last_s = next_s
        return next_s
