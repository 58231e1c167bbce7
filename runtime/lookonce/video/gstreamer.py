"""Frames from a GStreamer pipeline, through GStreamer's own Python bindings: OpenCV's support is not needed."""

from __future__ import annotations

import ctypes
import logging
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lookonce.errors import LookonceError
from lookonce.frames import Frame, PixelFormat
from lookonce.hardware import is_jetson
from lookonce.video import pipelines
from lookonce.video.capture import CameraError, Capture, Reader, turned, with_yuv
from lookonce.video.passwords import scrub
from lookonce.video.reader import clockwise_turn, damaged_video, decode_file, is_whole, open_video
from lookonce.video.source import Source

log = logging.getLogger(__name__)

_FORMATS: dict[str, tuple[PixelFormat, int]] = {
    "BGRx": ("bgrx", 4),
    "BGR": ("bgr", 3),
    "NV12": ("nv12", 1),
    "YUY2": ("yuyv", 2),
    "GRAY8": ("gray", 1),
}
# What every Jetson's decoder takes. Other files go to FFmpeg.
_HARDWARE_FORMATS = {("h264", "yuv420p"), ("h264", "yuvj420p"), ("hevc", "yuv420p"), ("hevc", "yuvj420p")}
_POLL_S = 0.1
_MAX_LAG_S = 3.0
_SETTLING_S, _FRESH_S = 0.3, 0.04
_LONGEST_GOP_S = 10.0
_KEY_FRAME_PATIENCE_S = 30.0
_STUCK_FILE_S = 60.0


@cache
def _libraries() -> tuple[Any, Any, Any]:
    """GLib, Gst and GstVideo."""
    try:
        import gi

        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        from gi.repository import GLib, Gst, GstVideo
    except (ImportError, ValueError) as error:
        raise LookonceError(
            f"GStreamer's Python bindings are missing ({error}). Run `sudo apt install python3-gi "
            "gir1.2-gst-plugins-base-1.0 gstreamer1.0-plugins-good gstreamer1.0-plugins-bad`, and use an environment "
            "made with --system-site-packages; or, in lookonce's folder, `pip install '.[gstreamer]'`."
        ) from error
    if is_jetson():
        _send_c_prints_to_stderr()
    Gst.init([])
    return GLib, Gst, GstVideo


def _send_c_prints_to_stderr() -> None:
    """A Jetson's camera and decoder report through `printf`, which would land among the JSON lines on stdout.

    glibc lets a program assign to `stdout`. Python's own output does not go through that variable.
    """
    stdout, stderr = (ctypes.c_void_p.in_dll(ctypes.CDLL(None), name) for name in ("stdout", "stderr"))
    stdout.value = stderr.value


def has_hardware_decoder() -> bool:
    """Whether GStreamer has a Jetson's decoder. Raises `LookonceError` if there is no GStreamer for Python."""
    _, gst, _ = _libraries()
    return all(gst.ElementFactory.find(name) for name in (pipelines.HARDWARE_DECODER, "nvvidconv"))


def source_reader(source: Source) -> Reader:
    """For a camera or a `gst:` pipeline, which is parsed now, so that a mistake in it is not retried for ever."""
    pipeline = pipelines.for_source(source, hardware=has_hardware_decoder())
    _parse(pipeline, source)
    return partial(_read, pipeline, source, source.live)


def file_reader(source: Source, path: Path) -> Reader:
    return partial(_read_file, source, path, has_hardware_decoder())


def _read_file(source: Source, path: Path, hardware: bool, stop: threading.Event) -> Generator[Capture, None, None]:
    # FFmpeg says what the file is, which way up, and whether it is whole: GStreamer ends quietly where it is cut.
    with open_video(path) as (container, stream):
        fits = (stream.codec_context.name, stream.codec_context.pix_fmt) in _HARDWARE_FORMATS
        degrees = next(map(clockwise_turn, container.decode(stream)), 0) if fits else 0
    count = 0
    if fits and str(path).isprintable():  # the bindings pass only names that are valid text
        try:
            for capture in _read(pipelines.for_file(source, path, hardware=hardware), source, False, stop):
                yield replace(capture, frame=partial(turned, capture.frame(), degrees))
                count += 1
        except CameraError as error:
            if count:
                raise
            log.warning("%s: GStreamer cannot decode it (%s). Decoding it with FFmpeg, on the CPU.", path, error)
    if not count and not stop.is_set():  # such as a size that the hardware refuses
        yield from decode_file(path, source.yuv)
    elif not stop.is_set() and not is_whole(path):
        raise damaged_video(path, count)


def _read(
    description: pipelines.Pipeline, source: Source, live: bool, stop: threading.Event
) -> Generator[Capture, None, None]:
    _, gst, _ = _libraries()
    pipeline = _parse(description, source)
    try:
        samples = _samples(pipeline, source, source.timeout_s if live else _STUCK_FILE_S, stop)
        if source.kind == "rtsp":
            samples = _FirstKeyFrame(pipeline).onwards(samples)
        pipeline.set_state(gst.State.PLAYING)
        yield from _newest(pipeline, samples, source) if live else _every(samples, source.yuv)
    finally:
        pipeline.set_state(gst.State.NULL)


def _samples(pipeline: Any, source: Source, timeout_s: float, stop: threading.Event) -> Iterator[Any]:
    """What reaches the sink, until the stream ends."""
    _, gst, _ = _libraries()
    sink, bus = pipeline.get_by_name(pipelines.SINK), pipeline.get_bus()
    heard_s, started = time.monotonic(), False
    while not stop.is_set():
        asked_s = time.monotonic()
        sample = sink.emit("try-pull-sample", round(_POLL_S * 1e9))
        if message := bus.pop_filtered(gst.MessageType.ERROR):  # this also discards the rest, which would pile up
            raise _explain(message, source)
        if sample is not None:
            yield sample
            heard_s, started = time.monotonic(), True
        elif pipeline.get_state(0)[1] == gst.State.PLAYING and sink.get_property("eos"):
            return
        elif asked_s - heard_s > timeout_s + (0 if started or source.kind != "rtsp" else _waiting_s(pipeline)):
            raise CameraError.silent(timeout_s)
        else:
            stop.wait(max(0.0, asked_s + _POLL_S - time.monotonic()))  # a sink that has not started does not wait


class _FirstKeyFrame:
    """A camera may be joined between key frames. What decodes before the next is grey, and not marked as damaged.

    The decoder still gets those packets, since the first may be the only one with the stream's parameters.
    """

    def __init__(self, pipeline: Any) -> None:
        _, self._gst, _ = _libraries()
        self._stamp_ns: int | None = None
        pad = pipeline.get_by_name(pipelines.DECODER).get_static_pad("sink")
        pad.add_probe(self._gst.PadProbeType.BUFFER, self._watch)

    def onwards(self, samples: Iterator[Any]) -> Iterator[Any]:
        deadline_s = time.monotonic() + _KEY_FRAME_PATIENCE_S
        for sample in samples:
            if self._stamp_ns is not None and sample.get_buffer().pts >= self._stamp_ns:
                yield sample
                break
            if time.monotonic() > deadline_s:
                raise CameraError(f"no key frame came for {_KEY_FRAME_PATIENCE_S:g} s")
        yield from samples

    def _watch(self, _pad: Any, probe: Any) -> Any:
        packet = probe.get_buffer()
        if packet.has_flags(self._gst.BufferFlags.DELTA_UNIT):
            return self._gst.PadProbeReturn.OK
        self._stamp_ns = 0 if packet.pts == self._gst.CLOCK_TIME_NONE else packet.pts
        return self._gst.PadProbeReturn.REMOVE


def _every(samples: Iterator[Any], yuv: str | None) -> Iterator[Capture]:
    _, gst, _ = _libraries()
    first_ns, asked_s = None, time.monotonic()
    for sample in samples:
        stamp_ns = sample.get_buffer().pts
        first_ns = stamp_ns if first_ns in (None, gst.CLOCK_TIME_NONE) else first_ns
        time_s = 0.0 if stamp_ns == gst.CLOCK_TIME_NONE else (stamp_ns - first_ns) / 1e9
        yield Capture(partial(_frame_of, sample, yuv), time_s, (time.monotonic() - asked_s) * 1000)
        asked_s = time.monotonic()


def _newest(pipeline: Any, samples: Iterator[Any], source: Source) -> Iterator[Capture]:
    _, gst, _ = _libraries()
    counter = pipeline.get_by_name(pipelines.COUNTER)
    accounted, first_s = 0, None
    for sample in samples:
        now_s, age_s = time.monotonic(), _age_s(pipeline, sample)
        first_s = first_s or now_s
        if source.kind == "rtsp" and age_s > _MAX_LAG_S:  # the backlog is before the decoder; a new connection has none
            raise CameraError(f"the decoder fell {_MAX_LAG_S:g} s behind the camera")
        # The first frames queue up while GStreamer is still loading and linking the decoder.
        backlog = now_s - first_s < _SETTLING_S and age_s > _FRESH_S
        if not backlog and not sample.get_buffer().has_flags(gst.BufferFlags.CORRUPTED):
            skipped = max(0, counter.get_property("stats").get_value("num-buffers") - accounted - 1)
            accounted += skipped + 1
            yield Capture(partial(_frame_of, sample, source.yuv), now_s - age_s, skipped=skipped)


def _waiting_s(pipeline: Any) -> float:
    """How much longer to wait for the first frame: an RTSP source has pads once the camera has begun to send."""
    return _LONGEST_GOP_S if pipeline.get_by_name(pipelines.SOURCE).numsrcpads else 0.0


def _parse(description: pipelines.Pipeline, source: Source) -> Any:
    glib, gst, _ = _libraries()
    try:
        pipeline = gst.parse_launch_full(description.text, None, gst.ParseFlags.FATAL_ERRORS)
    except glib.Error as error:
        advice = "CSI cameras need a Jetson with nvidia-l4t-gstreamer"
        if source.kind != "csi":
            advice = (
                "Check that its elements are installed (gst-inspect-1.0), and that it ends in raw video, with no sink"
            )
        raise LookonceError(
            f"{source.label}: GStreamer cannot make the pipeline: {scrub(error.message, source.location)}. {advice}."
        ) from None
    for name, value in description.properties.items():
        gst.util_set_object_arg(pipeline.get_by_name(pipelines.SOURCE), name, value)
    return pipeline


def _explain(message: Any, source: Source) -> CameraError:
    _, gst, _ = _libraries()
    error, details = message.parse_error()
    if error.matches(gst.ResourceError.quark(), gst.ResourceError.NOT_AUTHORIZED):
        return CameraError.bad_login()
    if "not-negotiated" in (details or ""):
        return CameraError("it has no such format, size and rate")
    return CameraError(scrub(error.message, source.location).rstrip("."))


def _age_s(pipeline: Any, sample: Any) -> float:
    """How long ago the source stamped this frame. No stamp, or one on some other clock, counts as no age."""
    _, gst, _ = _libraries()
    if (clock := pipeline.get_clock()) is None or sample.get_buffer().pts == gst.CLOCK_TIME_NONE:
        return 0.0
    stamp_ns = pipeline.get_base_time() + sample.get_segment().to_running_time(gst.Format.TIME, sample.get_buffer().pts)
    age_s = float(clock.get_time() - stamp_ns) / 1e9
    return age_s if 0 <= age_s < _LONGEST_GOP_S else 0.0


def _frame_of(sample: Any, yuv: str | None) -> Frame:
    """The sample's pixels in their own format, copied once, since its buffer goes back to the camera."""
    _, gst, video = _libraries()
    buffer, info = sample.get_buffer(), video.VideoInfo.new_from_caps(sample.get_caps())
    layout = video.buffer_get_video_meta(buffer) or info  # rows and planes may be padded
    mapped, mapping = buffer.map(gst.MapFlags.READ)
    if not mapped:
        raise CameraError("a frame could not be read")
    try:
        data = bytes(mapping.data)
    finally:
        buffer.unmap(mapping)

    form, pixel_bytes = _FORMATS[info.finfo.name]
    height, width = info.height, info.width
    if form in ("nv12", "yuyv"):
        height, width = height & ~1 if form == "nv12" else height, width & ~1

    def plane(index: int, rows: int) -> Any:
        shape, strides = (rows, width, pixel_bytes), (layout.stride[index], pixel_bytes, 1)
        pixels = np.ndarray(shape, np.uint8, data, layout.offset[index], strides)
        return pixels if pixel_bytes > 1 else pixels[..., 0]

    if form != "nv12":
        pixels = plane(0, height)
    elif (layout.offset[1] - layout.offset[0], layout.stride[1]) == (height * layout.stride[0], layout.stride[0]):
        pixels = plane(0, height * 3 // 2)
    else:
        pixels = np.concatenate([plane(0, height), plane(1, height // 2)])
    colours = info.colorimetry
    matrix = "bt709" if colours.matrix == video.VideoColorMatrix.BT709 else "bt601"
    # 1 is GST_VIDEO_COLOR_RANGE_0_255, whose name starts with a digit.
    return with_yuv(Frame(pixels, form), yuv or matrix + ("-full" if colours.range == 1 else ""))
