"""`lookonce run`."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.progress import Progress
from lookonce_cli.console import progress_bar
from lookonce_cli.options import DeviceOption, PrecisionOption

log = logging.getLogger(__name__)

DEFAULT_PORT = 8080


class Command(TyperCommand):
    """Gives a bare `--serve` its port: Typer has no options whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = [arg == "--serve" and not after.isdecimal() for arg, after in zip(args, [*args[1:], ""], strict=False)]
        return super().parse_args(ctx, [f"--serve={DEFAULT_PORT}" if b else a for a, b in zip(args, bare, strict=True)])


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


def command(
    bundle: Annotated[str, typer.Argument(metavar="BUNDLE", help="A folder made by `lookonce export`, or yolox-nano.")],
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="A picture, video, folder or glob; 0 or /dev/video0; csi://0; rtsp://...; http://... (MJPEG); "
            "gst:PIPELINE; or a .yaml or .txt file of sources. NAME=SOURCE names one.",
        ),
    ],
    jsonl: Annotated[
        str | None, _option("Write a line of JSON a frame. With no other output, to stdout.", "FILE|-")
    ] = None,
    save: Annotated[str | None, _option("Save the frames with boxes: a video, a picture or a folder.", "PATH")] = None,
    serve: Annotated[
        int | None, _option(f"Serve a page, /healthz and /metrics; port {DEFAULT_PORT}.", "[PORT]")
    ] = None,
    host: Annotated[str, _option("Serve here, not on loopback. Needs $LOOKONCE_TOKEN.", "ADDRESS")] = "127.0.0.1",
    collect: Annotated[str | None, _option("Save clean frames, for training and calibration.", "FOLDER")] = None,
    collect_every: Annotated[float, _option("The time between clean frames; 5.", "SECONDS")] = 5.0,
    max_size_mb: Annotated[float, _option("The most that each output of live sources keeps; 2000.", "MB")] = 2000.0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace outputs that exist.")] = False,
    seconds: Annotated[float | None, _option("Stop after this long.", "N")] = None,
    score: Annotated[float | None, _option("Keep scores above this; the bundle's own by default.", "S")] = None,
    iou: Annotated[float | None, _option("NMS drops overlaps above this; the bundle's own by default.", "T")] = None,
    classes: Annotated[list[str] | None, _option("Keep only these classes, by name or number.", "A,B")] = None,
    class_score: Annotated[list[str] | None, _option("A class's own threshold. May be repeated.", "CLASS=S")] = None,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Let boxes of any class suppress each other.")] = False,
    max_detections: Annotated[int, _option("The most boxes a frame; 300.", "N")] = 300,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    batch: Annotated[int | None, _option("On CUDA, use an engine for this many frames at once.", "N")] = None,
    frame_size: Annotated[str | None, _option("Ask a camera for this size, or scale to it.", "WIDTHxHEIGHT")] = None,
    fps: Annotated[float | None, _option("Ask a camera for this rate, or thin the frames to it.", "N")] = None,
    rotate: Annotated[int, _option("Turn frames clockwise.", "90|180|270")] = 0,
    crop: Annotated[str | None, _option("Detect in this part. Boxes stay in the whole frame.", "X,Y,W,H")] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Play files in a loop, as live cameras.")] = False,
    timeout_s: Annotated[float, _option("Reconnect a camera that is silent for this long; 5.", "SECONDS")] = 5.0,
    transport: Annotated[str, _option("For RTSP; tcp.", "tcp|udp")] = "tcp",
    decoder: Annotated[str, _option("auto is the hardware's on a Jetson.", "auto|builtin|gstreamer")] = "auto",
    usb_format: Annotated[str, _option("auto is MJPEG above 640x480.", "auto|yuyv|mjpeg")] = "auto",
    yuv: Annotated[str | None, _option("bt601, bt709, bt601-full or bt709-full.", "VARIANT")] = None,
    sensor_mode: Annotated[int | None, _option("CSI: the sensor's mode.", "N")] = None,
    exposure_ms: Annotated[float | None, _option("CSI: a fixed exposure time.", "MS")] = None,
    gain: Annotated[float | None, _option("CSI: a fixed analogue gain.", "G")] = None,
    white_balance: Annotated[str | None, _option("CSI: off, auto, daylight, fluorescent...", "MODE")] = None,
) -> None:
    """Detect in pictures, videos and cameras."""
    from lookonce_cli.workflows.run import Outputs, run

    if (jsonl, save, serve, collect) == (None,) * 4:
        jsonl = "-"
    token = os.environ.get("LOOKONCE_TOKEN")
    report = run(
        bundle,
        sources,
        Outputs(jsonl, save, collect, collect_every, max_size_mb, overwrite, serve, host, token),
        source_options={
            "frame_size": frame_size,
            "fps": fps,
            "rotate": rotate,
            "crop": crop,
            "replay": replay,
            "timeout_s": timeout_s,
            "transport": transport,
            "decoder": decoder,
            "usb_format": usb_format,
            "yuv": yuv,
            "sensor_mode": sensor_mode,
            "exposure_ms": exposure_ms,
            "gain": gain,
            "white_balance": white_balance,
        },
        seconds=seconds,
        device=device,
        precision=precision,
        progress=_bar_if_needed,
        score=score,
        iou=iou,
        classes=_split(classes) if classes else None,
        class_scores=dict(map(_class_score, _split(class_score or []))),
        agnostic=agnostic,
        max_detections=max_detections,
        batch=batch,
    )
    for source in report.sources:
        counts = f"; {source.dropped:,} dropped, {source.reconnects:,} reconnects" if source.live else ""
        frames = f"{source.frames:,} frame{'' if source.frames == 1 else 's'}"
        rate = f" at {source.frames / report.seconds:.1f} fps" if source.frames > 1 else ""
        log.info("%s: %s%s, %s boxes%s.", source.name, frames, rate, f"{source.detections:,}", counts)
    if count := len(report.failures):
        raise LookonceError(f"{count:,} {'file' if count == 1 else 'files'} could not be read; see above.")
    if report.signal and not any(source.live for source in report.sources):
        raise typer.Exit(128 + report.signal)  # the files were not finished; for cameras, a signal is the normal end


def _split(lists: list[str]) -> list[str]:
    return [item.strip() for text in lists for item in text.split(",")]


def _class_score(text: str) -> tuple[str, float]:
    name, equals, threshold = text.rpartition("=")
    try:
        return name.strip(), float(threshold if equals else "")
    except ValueError:
        raise InvalidValueError(f"--class-score is {text!r}; expected CLASS=SCORE, such as person=0.6.") from None


@contextmanager
def _bar_if_needed() -> Iterator[Progress]:
    """Most runs build and download nothing, and should not wait for the bar's imports."""
    with ExitStack() as stack:
        bars: list[Progress] = []

        def update(stage: str, done: float, total: float) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar()))
            bars[0](stage, done, total)

        yield update
