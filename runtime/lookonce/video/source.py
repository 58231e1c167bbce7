"""A source of frames: where it is, what kind it is, and its options."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from lookonce.errors import InvalidValueError
from lookonce.spec import require_choice, require_whole
from lookonce.video.passwords import redact

Kind = Literal["files", "usb", "csi", "rtsp", "http", "pipeline"]

MAX_LOCATION_CHARS = 8192
MAX_SIDE = 16_384
PIPELINE_PREFIX = "gst:"
YUV_VARIANTS = ("bt601", "bt709", "bt601-full", "bt709-full")
# In the order of nvarguscamerasrc's `wbmode` numbers.
WHITE_BALANCES = (
    "off", "auto", "incandescent", "fluorescent", "warm-fluorescent",
    "daylight", "cloudy-daylight", "twilight", "shade",
)  # fmt: skip

_SCHEMES: dict[str, Kind] = {"rtsp": "rtsp", "rtsps": "rtsp", "http": "http", "https": "http", "csi": "csi"}
_ENDS_BY_ITSELF = re.compile(r"num[-_]buffers\s*=\s*\d|filesrc\b|file://")


@dataclass(frozen=True, repr=False)
class Source:
    """Where frames come from.

    Args:
        location: A picture, video, folder or glob; `0` or `/dev/video0`; `csi://0`; `rtsp://...`;
            `http://...` (MJPEG); or `gst:` and a GStreamer pipeline.
        name: What outputs call it. By default, its location without any password; for a file, its path.
        frame_size: (width, height). A USB or CSI camera is asked for it; any other frame is scaled to it.
        fps: A USB or CSI camera is asked for this rate; a faster source is thinned to it.
        rotate: Degrees clockwise. Boxes are in the turned frame's pixels.
        crop: (x, y, width, height) of the turned frame to detect in. Boxes stay in the whole frame's pixels.
        replay: Play a video or picture again and again at its own rate, or at `fps`, as a live camera.
        timeout_s: A camera that is silent for this long is reconnected.
        transport: RTSP over `tcp` or `udp`.
        decoder: `auto` is the hardware decoder on a Jetson, and `builtin` (FFmpeg, OpenCV) elsewhere. Or `gstreamer`.
        usb_format: `yuyv` or `mjpeg`. `auto` is MJPEG above 640×480, where YUYV outgrows USB 2.
        yuv: How to read NV12 and YUYV, one of `YUV_VARIANTS`. With it, a Jetson's decoder hands over NV12, not BGRx.
        sensor_mode: CSI: the sensor's mode, by number.
        exposure_ms: CSI: a fixed exposure time.
        gain: CSI: a fixed analogue gain.
        white_balance: CSI: one of `WHITE_BALANCES`.
    """

    location: str
    name: str | None = None
    frame_size: tuple[int, int] | None = None
    fps: float | None = None
    rotate: int = 0
    crop: tuple[int, int, int, int] | None = None
    replay: bool = False
    timeout_s: float = 5.0
    transport: str = "tcp"
    decoder: str = "auto"
    usb_format: str = "auto"
    yuv: str | None = None
    sensor_mode: int | None = None
    exposure_ms: float | None = None
    gain: float | None = None
    white_balance: str | None = None
    kind: Kind = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "location", str(self.location))
        object.__setattr__(self, "kind", _kind_of(self.location))
        object.__setattr__(self, "frame_size", _pixels("frame_size", self.frame_size, "WIDTHxHEIGHT", (1, 1)))
        object.__setattr__(self, "crop", _pixels("crop", self.crop, "X,Y,WIDTH,HEIGHT", (0, 0, 1, 1)))
        if self.name is not None and not (isinstance(self.name, str) and self.name and self.name.isprintable()):
            raise InvalidValueError(f"The name {redact(str(self.name))!r} is not one line of text.")
        require_choice("rotate", self.rotate, (0, 90, 180, 270))
        require_choice("replay", self.replay, (False, True))
        require_choice("transport", self.transport, ("tcp", "udp"))
        require_choice("decoder", self.decoder, ("auto", "builtin", "gstreamer"))
        require_choice("usb_format", self.usb_format, ("auto", "yuyv", "mjpeg"))
        if self.yuv is not None:
            require_choice("yuv", self.yuv, YUV_VARIANTS)
        if self.white_balance is not None:
            require_choice("white_balance", self.white_balance, WHITE_BALANCES)
        if self.sensor_mode is not None:
            require_whole("sensor_mode", self.sensor_mode, 0, 255)
        require_positive("timeout_s", self.timeout_s, 3600)
        for name in "fps", "exposure_ms", "gain":
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name), 100_000)
        if self.replay and self.kind != "files":
            raise InvalidValueError(f"{self.label} is not a file, so it cannot be replayed.")

    def __repr__(self) -> str:
        return f"Source({self.label!r})"

    @cached_property
    def label(self) -> str:
        """Its name, or else its location without any password."""
        if self.name:
            return redact(self.name)
        if self.kind == "pipeline":
            return PIPELINE_PREFIX + "".join(re.findall(r"^\s*([\w-]*)", self.pipeline))
        return self.location if self.kind == "files" else redact(self.location)

    @property
    def pipeline(self) -> str:
        return self.location.removeprefix(PIPELINE_PREFIX)

    @cached_property
    def live(self) -> bool:
        """Whether it has no end, and gives its newest frame rather than every frame."""
        if self.kind == "pipeline":
            return not _ENDS_BY_ITSELF.search(self.pipeline)
        return self.replay or self.kind != "files"


def require_positive(name: str, value: Any, high: float) -> None:
    """Refuse a `value` that is not a number above 0, up to `high`."""
    if not (hasattr(value, "__float__") and 0 < value <= high):
        raise InvalidValueError(f"{name} is {value!r}; expected a number above 0, up to {high:,}.")


def _kind_of(location: str) -> Kind:
    if not location.strip() or "\0" in location:
        raise InvalidValueError("A source is empty or is not text; expected a file, a folder or a camera.")
    if len(location) > MAX_LOCATION_CHARS:
        raise InvalidValueError(f"A source has {len(location):,} characters; the limit is {MAX_LOCATION_CHARS:,}.")
    if location.startswith(PIPELINE_PREFIX):
        return "pipeline"
    # Any other name under /dev is a camera too: a udev rule may give it, and it is absent until that is plugged in.
    if re.fullmatch(r"[0-9]{1,2}|/dev/(v4l/.+|(?!stdin$|shm$|null$)[^/]+)", location):
        return "usb"
    scheme = re.match(r"(\w+)://", location)
    if not scheme:
        return "files"
    kind = _SCHEMES.get(scheme[1].lower())
    if kind is None:
        raise InvalidValueError(
            f"{redact(location)} is not a kind of source that is known; expected rtsp://, http:// (MJPEG) or csi://. "
            f"For anything else, give {PIPELINE_PREFIX} and a GStreamer pipeline."
        )
    if kind == "csi" and not re.fullmatch(r"csi://[0-9]{1,2}", location):
        raise InvalidValueError(f"{redact(location)} is not a CSI camera; expected its number, as in csi://0.")
    if not location.isprintable() or location.endswith("://"):
        raise InvalidValueError(f"{redact(location)!r} is not an address; expected one such as rtsp://host/stream.")
    return kind


def _pixels(name: str, value: Any, form: str, lowest: tuple[int, ...]) -> tuple[int, ...] | None:
    """Whole numbers from a sequence, or from text such as `1280x720` or `0,0,640,480`."""
    if value is None:
        return None
    parts = re.split(r"[x×,]", value.lower()) if isinstance(value, str) else value
    texts = [str(part).strip() for part in parts] if isinstance(parts, list | tuple) else []
    numbers = tuple(int(text) if text.isdecimal() else -1 for text in texts)
    if len(numbers) != len(lowest) or not all(low <= n <= MAX_SIDE for low, n in zip(lowest, numbers, strict=True)):
        raise InvalidValueError(f"{name} is {value!r}; expected {form} in pixels, up to {MAX_SIDE:,}.")
    return numbers
