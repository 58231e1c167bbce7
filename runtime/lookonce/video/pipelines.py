"""The GStreamer pipeline for each kind of source.

A pipeline's text is made of constants and numbers. Addresses and paths are set as properties once it is parsed,
so they cannot add an element to it. Only a `gst:` source brings text of its own.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from lookonce.video.passwords import escape_password
from lookonce.video.source import WHITE_BALANCES, Source
from lookonce.video.usb import device_path, wants_mjpeg

SOURCE, DECODER, COUNTER, SINK = "lookonce_source", "lookonce_decoder", "lookonce_counter", "lookonce_sink"
HARDWARE_DECODER = "nvv4l2decoder"
DEFAULT_CSI_SIZE = (1920, 1080)

# videoconvert does nothing to a frame that is already in one of these.
_ANY_KNOWN_FORMAT = "videoconvert ! video/x-raw,format={BGRx,BGR,NV12,YUY2,GRAY8}"
_OWN_SINK = re.compile(r"!\s*appsink\b[^!]*$")
_JITTER_MS = {"tcp": 0, "udp": 50}  # rtspsrc's own default holds every frame for two seconds


@dataclass(frozen=True, repr=False)
class Pipeline:
    text: str
    properties: dict[str, str] = field(default_factory=dict)  # of the element named `SOURCE`; may hold a password


def for_source(source: Source, *, hardware: bool) -> Pipeline:
    """`hardware` is whether to use a Jetson's decoder."""
    sink = _sink(live=source.live)
    if source.kind == "pipeline":
        return Pipeline(f"{_OWN_SINK.sub('', source.pipeline)} ! {_ANY_KNOWN_FORMAT} ! {sink}")
    if source.kind == "csi":
        mode = _mode(source.frame_size or (DEFAULT_CSI_SIZE if source.sensor_mode is None else None), source.fps)
        steps = f"video/x-raw(memory:NVMM),format=NV12{mode} ! {_to_host(source)}"
        return Pipeline(f"nvarguscamerasrc name={SOURCE} ! {steps} ! {sink}", _csi_properties(source))
    if source.kind == "usb":
        mode = _mode(source.frame_size, source.fps)
        steps = f"image/jpeg{mode} ! {_jpeg(source, hardware)}"
        steps = steps if wants_mjpeg(source) else f"video/x-raw,format=YUY2{mode}"
        return Pipeline(f"v4l2src name={SOURCE} ! {steps} ! {sink}", {"device": device_path(source)})
    scheme, rest = escape_password(source.location).split("://", 1)
    location = {"location": f"{scheme.lower()}://{rest}"}
    if source.kind == "http":
        steps = f"multipartdemux ! image/jpeg ! {_jpeg(source, hardware)}"
        return Pipeline(f"souphttpsrc name={SOURCE} is-live=true do-timestamp=true ! {steps} ! {sink}", location)
    return Pipeline(
        f"rtspsrc name={SOURCE} ! application/x-rtp,media=video ! parsebin ! {_decoder(source, hardware)} ! {sink}",
        {**location, "protocols": source.transport, "latency": str(_JITTER_MS[source.transport])},
    )


def for_file(source: Source, path: Path, *, hardware: bool) -> Pipeline:
    """For H.264 and H.265."""
    steps = f"parsebin ! video/x-h264;video/x-h265 ! {_decoder(source, hardware)}"
    return Pipeline(f"filesrc name={SOURCE} ! {steps} ! {_sink(live=False)}", {"location": str(path)})


def _decoder(source: Source, hardware: bool) -> str:
    # NVIDIA's decoder takes only byte streams. `parsebin` makes those for it, as the decoder of the highest rank.
    element, conversion = (HARDWARE_DECODER, _to_host(source)) if hardware else ("decodebin", _ANY_KNOWN_FORMAT)
    return f"{element} name={DECODER} ! {conversion}"


def _jpeg(source: Source, hardware: bool) -> str:
    if hardware and not _is_thor():
        return f"jpegparse ! {HARDWARE_DECODER} mjpeg=1 ! {_to_host(source)}"
    return "jpegdec ! videoconvert ! video/x-raw,format=NV12"  # from I420, that only interleaves two planes


def _is_thor() -> bool:
    """Its decoder has no MJPEG."""
    board = Path("/proc/device-tree/compatible")
    return board.exists() and b"tegra264" in board.read_bytes()


def _to_host(source: Source) -> str:
    # A Jetson's NV12 may be in any of four variants, and its caps do not tell. The converter's hardware knows.
    return f"nvvidconv ! video/x-raw,format={'NV12' if source.yuv else 'BGRx'}"


def _sink(*, live: bool) -> str:
    # The sink does not count what it drops, so `identity` counts what reaches it.
    queueing = "drop=true max-buffers=1" if live else "drop=false max-buffers=2"
    return f"identity name={COUNTER} silent=true ! appsink name={SINK} {queueing} sync=false enable-last-sample=false"


def _mode(size: tuple[int, int] | None, fps: float | None) -> str:
    mode = f",width={size[0]:d},height={size[1]:d}" if size else ""
    if fps:
        rate = Fraction(fps).limit_denominator(1001)
        mode += f",framerate={rate.numerator}/{rate.denominator}"
    return mode


def _csi_properties(source: Source) -> dict[str, str]:
    properties = {"sensor-id": str(int(source.location.removeprefix("csi://")))}
    if source.sensor_mode is not None:
        properties["sensor-mode"] = str(source.sensor_mode)
    if source.exposure_ms is not None:
        exposure_ns = round(source.exposure_ms * 1e6)
        properties["exposuretimerange"] = f"{exposure_ns} {exposure_ns}"
    if source.gain is not None:
        properties["gainrange"] = f"{source.gain:g} {source.gain:g}"
        properties["ispdigitalgainrange"] = "1 1"  # or automatic exposure makes up the difference digitally
    if source.white_balance is not None:
        properties["wbmode"] = str(WHITE_BALANCES.index(source.white_balance))
    return properties
