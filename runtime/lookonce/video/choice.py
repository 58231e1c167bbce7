"""Which library reads a source. Each is imported only when a source needs it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Generator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.frames import Frame
from lookonce.hardware import is_jetson
from lookonce.pictures import is_picture, read_picture
from lookonce.video.capture import Capture, Reader
from lookonce.video.reader import DEFAULT_FPS, decode_file
from lookonce.video.source import Source

log = logging.getLogger(__name__)


def choose_reader(source: Source, path: Path | None) -> Reader:
    """Raises `LookonceError` for what no retry can mend, such as a pipeline with an unknown element."""
    if path is not None:
        reader = _file_reader(source, path)
        if not source.replay:
            return reader
        next(reader(threading.Event()))  # a file that cannot be read will not come back as a camera might
        return partial(_replay, reader, source.fps)
    if source.kind in ("csi", "pipeline") or _wants_gstreamer(source):
        from lookonce.video import gstreamer

        return gstreamer.source_reader(source)
    if source.kind == "usb":
        from lookonce.video.usb import read_usb

        return partial(read_usb, source)
    from lookonce.video.network import read_network

    return partial(read_network, source)


def _file_reader(source: Source, path: Path) -> Reader:
    if is_picture(path):
        return partial(_read_picture, path)
    if _wants_gstreamer(source):
        from lookonce.video import gstreamer

        return gstreamer.file_reader(source, path)
    return lambda _stop: decode_file(path, source.yuv)


def _wants_gstreamer(source: Source) -> bool:
    if source.decoder != "auto":
        return source.decoder == "gstreamer"
    if source.kind == "usb":
        from lookonce.video.usb import wants_mjpeg

        if not wants_mjpeg(source):  # YUYV needs no decoder
            return False
    return source.kind != "http" and is_jetson() and _hardware_decoder_is_usable()


@cache
def _hardware_decoder_is_usable() -> bool:
    from lookonce.video import gstreamer

    try:
        if gstreamer.has_hardware_decoder():
            return True
        reason = "GStreamer has no nvv4l2decoder. Run `sudo apt install nvidia-l4t-gstreamer`."
    except LookonceError as error:
        reason = str(error)
    log.warning("Decoding video on the CPU. %s", reason)
    return False


def _read_picture(path: Path, _stop: threading.Event) -> Generator[Capture, None, None]:
    started_s = time.monotonic()
    frame = Frame(read_picture(path))
    yield Capture(lambda: frame, 0.0, (time.monotonic() - started_s) * 1000)


def _replay(reader: Reader, fps: float | None, stop: threading.Event) -> Generator[Capture, None, None]:
    """A clip as a camera would give it: round and round, each frame when it is due."""
    due_s, gap_s = time.monotonic(), 1 / (fps or DEFAULT_FPS)
    while not stop.is_set():
        previous_s = None
        for capture in reader(stop):
            if previous_s is not None and not fps:
                gap_s = capture.time_s - previous_s
            previous_s = capture.time_s
            # A camera does not hurry to make up for lost time.
            due_s = max(due_s + gap_s, time.monotonic() - gap_s)
            if stop.wait(max(0.0, due_s - time.monotonic())):
                return
            # It was decoded ahead of its time; a camera's frame would have come that much earlier.
            yield replace(capture, time_s=time.monotonic() - capture.decode_ms / 1000)
