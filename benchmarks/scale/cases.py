"""What is timed: each command and Python entry point, at a usual size and at ten times that."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.scale import calls
from benchmarks.scale.inputs import Inputs
from lookonce_cli.main import COMMANDS

Arguments = Callable[[Inputs, int], Sequence[object]]


@dataclass(frozen=True)
class Axis:
    """What grows."""

    label: str
    sizes: tuple[int, ...]
    growth: float = 10


@dataclass(frozen=True)
class Case:
    name: str
    axis: Axis
    command: Arguments  # makes the input too; the command runs in an empty folder
    clock: Literal["exit", "first line", "printed"] = "exit"
    repeats: int = 1
    limit_s: float | None = None  # at the first size
    needs: str | None = None  # a module


FIXED = Axis("", (0,))
FRAME = Axis("720p → 4K", (720, 2160), growth=9)


def _count(usual: int, what: str) -> Axis:
    return Axis(f"{usual:,} → {10 * usual:,} {what}", (usual, 10 * usual))


CLASSES = _count(100, "classes")
DATASET = _count(10_000, "pictures")


def _command(name: str, axis: Axis, arguments: Arguments, **options: object) -> Case:
    """The first word of `name` is the command."""

    def command(inputs: Inputs, size: int) -> list[object]:
        return [sys.executable, "-m", "lookonce_cli", name.split()[0], *arguments(inputs, size)]

    return Case(name, axis, command, **options)


def _call(name: str, axis: Axis, prepare: Callable[[Inputs, int], calls.Call], **options: object) -> Case:
    def command(inputs: Inputs, size: int) -> list[object]:
        prepare(inputs, size)  # so that writing its files is not part of the call's peak memory
        return [sys.executable, "-m", calls.__name__, prepare.__name__, inputs.folder, size]

    return Case(name, axis, command, "printed", **options)


def _own_bundle(inputs: Inputs, classes: int, side: int = 320) -> Path:
    """A copy, for a command that writes into it or keeps a cache beside it."""
    shutil.rmtree(folder := inputs.folder / "copy", ignore_errors=True)
    return Path(shutil.copytree(inputs.bundle(classes, side), folder / "bundle"))


_CPU = ("--device", "cpu")
_TRAINING = ("--out", "run", "--size", "64", *_CPU)
_ANY_LOSS = ("--max-drop", "100")

CASES = (
    *(_command(f"{name} --help", FIXED, lambda *_: ["--help"], repeats=5, limit_s=0.2) for name in COMMANDS),
    _command("--help", FIXED, lambda *_: [], repeats=5, limit_s=0.2),
    _command("doctor", FIXED, lambda *_: []),
    _command("demo", FIXED, lambda *_: [], needs="torch"),
    _command(
        "run to its first box", FRAME, lambda i, n: [i.bundle(), i.picture(n), *_CPU], clock="first line", repeats=5
    ),
    _command("run --save, 30 frames", FRAME, lambda i, n: [i.bundle(), i.video(n, 30), "--save", "out.mp4", *_CPU]),
    _command("run on a video", _count(200, "frames"), lambda i, n: [i.bundle(), i.video(360, n), *_CPU]),
    _command("run on a folder", _count(200, "pictures"), lambda i, n: [i.bundle(), i.pictures(n), *_CPU]),
    _command(
        "run on a folder, to its first box",
        DATASET,
        lambda i, n: [i.bundle(), i.pictures(n), *_CPU],
        clock="first line",
    ),
    _command("bench --seconds 1", FRAME, lambda i, n: [i.bundle(), f"--frame-size={n * 16 // 9}x{n}", "--seconds=1"]),
    _command("inspect a bundle", CLASSES, lambda i, n: [i.bundle(n)]),
    _command("inspect YOLO", DATASET, lambda i, n: [i.dataset("yolo", n)]),
    _command("inspect VOC", DATASET, lambda i, n: [i.dataset("voc", n)]),
    _command("inspect COCO", DATASET, lambda i, n: [i.dataset("coco", n)]),
    _command(
        "eval --plots --predictions",
        _count(1000, "pictures"),
        lambda i, n: [i.bundle(1000, 64), i.dataset("yolo", 10 * n), "--plots=plots", "--predictions=p.json", *_CPU],
        needs="matplotlib",
    ),
    _command("export ONNX", CLASSES, lambda i, n: [i.model(n), "--out", "bundle"]),
    _command("export a run", CLASSES, lambda i, n: [i.checkpoint(n), "--out", "bundle"], needs="torch"),
    _command("calibrate on pictures", CLASSES, lambda i, n: [_own_bundle(i, n), i.pictures(200), *_ANY_LOSS]),
    _command(
        "calibrate on a dataset", DATASET, lambda i, n: [_own_bundle(i, 1000, 64), i.dataset("yolo", n), *_ANY_LOSS]
    ),
    _command("build", CLASSES, lambda i, n: [_own_bundle(i, n)], needs="tensorrt"),
    _command(
        "train --minutes 0.2",
        DATASET,
        lambda i, n: [i.dataset("yolo", n), "--minutes=0.2", "--no-pretrained", *_TRAINING],
        needs="torch",
    ),
    _command(
        "pretrain --minutes 0.2",
        CLASSES,
        lambda i, n: [i.class_folders(n), "--minutes=0.2", "--model=yolov1-tiny", *_TRAINING],
        needs="torch",
    ),
    _call("Detector()", CLASSES, calls.open_detector),
    _call("detector(frame)", FRAME, calls.detect_bgr),
    _call("detector(frame), NV12 BT.709", FRAME, calls.detect_nv12),
    _call("detector(frame), by classes", CLASSES, calls.detect_classes),
    _call("detector(frame), score 0.001", CLASSES, calls.detect_for_scoring),
    _call("detector(frame), every score passing", CLASSES, calls.detect_everything),
    _call("detector.batch", _count(100, "frames"), calls.batch),
    _call("detector.stream", _count(100, "frames"), calls.stream),
    _call("Streams", _count(4, "clips"), calls.streams),
    _call("read_video, 30 frames", FRAME, calls.read),
    _call("VideoWriter, 30 frames", FRAME, calls.write),
    _call("draw_boxes", _count(30, "boxes"), calls.draw),
    _call("open_dataset, and its val split", DATASET, calls.open_val),
    _call("evaluate", _count(200, "pictures"), calls.evaluate_val),
    _call("score_detections and Report", _count(5000, "pictures"), calls.score_pictures, limit_s=10),
    _call("score_detections and Report, by classes", CLASSES, calls.score_classes, limit_s=10),
)
