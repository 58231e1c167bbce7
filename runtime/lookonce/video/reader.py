"""Video files, decoded by FFmpeg. PyAV is imported only when one is opened."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Generator, Iterator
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


def read_video(path: str | os.PathLike[str], indices: Collection[int] | None = None) -> Iterator[Pixels]:
    """Every frame, or those at `indices` in order, as uint8 (H, W, 3) BGR, upright by the file's rotation tag.

    Raises:
        LookonceError: If it is no video; or, after the frames that could be read, if it is damaged or cut short.
    """
    wanted = None if indices is None else set(indices)
    end = None if wanted is None else max(wanted, default=-1) + 1
    for index, capture in enumerate(islice(decode_file(Path(path)), end)):
        if wanted is None or index in wanted:
            yield capture.frame().pixels


def count_frames(path: str | os.PathLike[str]) -> int:
    """How many frames a video has, without decoding them."""
    with open_video(Path(path)) as (container, stream):
        return int(stream.frames) or sum(packet.size > 0 for packet in container.demux(stream))


def frame_rate(path: Path) -> float:
    with open_video(path) as (_, stream):
        return _rate_of(stream)


def is_whole(path: Path) -> bool:
    """Whether a video's data is all there, without decoding it."""
    with open_video(path) as (container, stream):
        packets = _Packets(container, stream)
        return sum(packet.size for packet in packets) > 0 and packets.whole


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
        convert, clock, packets = BgrConverter(yuv), _Clock(_rate_of(stream)), _Packets(container, stream)
        damaged, started = False, perf_counter()
        for packet in packets:
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                damaged = True
                continue
            for frame in frames:
                yield Capture(partial(convert, frame), clock.time_of(frame), (perf_counter() - started) * 1000)
                started = perf_counter()
        if damaged or not packets.whole or not clock.count:
            raise damaged_video(path, clock.count)


def damaged_video(path: Path, frames_read: int) -> LookonceError:
    return LookonceError(f"{path} is damaged or cut short: {frames_read:,} frames could be read.")


def _rate_of(stream: Any) -> float:
    return float(stream.guessed_rate or DEFAULT_FPS)


class _Packets:
    """A video stream's packets; and after them, whether the file was `whole`. FFmpeg ends quietly where it is cut."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self._stream = container, stream
        self.whole = True

    def __iter__(self) -> Iterator[Any]:
        container, stream = self._container, self._stream
        end_s = 0.0
        for packet in container.demux():  # every stream, since the file's length is that of its longest
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end_s = max(end_s, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream:
                self.whole &= not packet.is_corrupt
                yield packet
        if container.format.name.startswith(_STATES_ITS_LENGTH) and container.duration:
            self.whole &= end_s > container.duration / 1e6 - 0.5 - 2 / _rate_of(stream)


class BgrConverter(threading.local):
    """From PyAV's frames to upright BGR, by each frame's own colour tags unless `yuv` overrides them.

    Each thread that calls it gets a reformatter of its own.
    """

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
        import av

        try:
            pixels: Any = self._reformatter.reformat(frame, format="bgr24", threads=1, **self._colours).to_ndarray()
        except av.FFmpegError as error:
            raise LookonceError(f"frames in {frame.format.name} cannot be converted: {error.strerror}") from error
        return turned(Frame(pixels), clockwise_turn(frame))


def clockwise_turn(frame: Any) -> int:
    """The quarter turn, in degrees, that makes one of PyAV's frames upright."""
    return int(-round(frame.rotation / 90) % 4 * 90)


class _Clock:
    """Seconds from a file's first frame. Where time stamps are missing or start again, it goes by the frame rate."""

    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps
        self.count = 0
        self._last_s = -self._period_s
        self._offset_s = 0.0

    def time_of(self, frame: Any) -> float:
        next_s = self._last_s + self._period_s
        if frame.time is not None:
            if not self.count or frame.time + self._offset_s < self._last_s:
                self._offset_s = next_s - frame.time
            next_s = frame.time + self._offset_s
        self.count += 1
        self._last_s = next_s
        return next_s
