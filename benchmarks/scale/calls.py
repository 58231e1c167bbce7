"""The Python entry points. Each case prepares its input and gives the call to time, in a process of its own."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import repeat
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.scale.inputs import BOXES, HEIGHT, WIDTH, Inputs, class_names, frame, random_boxes
from lookonce import Detections, Detector, Frame
from lookonce.video import Streams, VideoWriter, draw_boxes, read_video
from lookonce_data import EVAL_SETTINGS, Evaluation, Sample, evaluate, open_dataset, score_detections
from lookonce_data.report import Report

DETECTIONS = 300  # a picture: the most that `eval` keeps

_REPEAT_FOR_S = 0.5

Call = Callable[[], object]


def open_detector(inputs: Inputs, classes: int) -> Call:
    return partial(Detector, inputs.bundle(classes), "cpu")


def detect_bgr(inputs: Inputs, height: int) -> Call:
    return partial(Detector(inputs.bundle(), "cpu"), frame(height))


def detect_nv12(inputs: Inputs, height: int) -> Call:
    planes = frame(height * 3 // 2, height * 16 // 9)[..., 0].copy()
    return partial(Detector(inputs.bundle(), "cpu"), Frame(planes, "nv12", "bt709"))


def detect_classes(inputs: Inputs, classes: int) -> Call:
    return partial(Detector(inputs.bundle(classes), "cpu"), frame(720))


def detect_for_scoring(inputs: Inputs, classes: int) -> Call:
    return partial(Detector(inputs.bundle(classes), "cpu", **EVAL_SETTINGS), frame(720))


def detect_everything(inputs: Inputs, classes: int) -> Call:
    """As with a network early in its training."""
    return partial(Detector(inputs.bundle(classes), "cpu", score=0, multi_label=True), frame(720))


def batch(inputs: Inputs, frames: int) -> Call:
    return partial(Detector(inputs.bundle(), "cpu").batch, [frame(720)] * frames)


def stream(inputs: Inputs, frames: int) -> Call:
    detector, scene = Detector(inputs.bundle(), "cpu"), frame(720)
    return lambda: _exhaust(detector.stream(repeat(scene, frames)))


def streams(inputs: Inputs, files: int) -> Call:
    detector, clips = Detector(inputs.bundle(), "cpu"), [str(inputs.video(360, 30))] * files

    def call() -> None:
        with Streams(detector, clips) as results:
            _exhaust(results)

    return call


def read(inputs: Inputs, height: int) -> Call:
    clip = inputs.video(height, 30)
    return lambda: _exhaust(read_video(clip))


def write(inputs: Inputs, height: int) -> Call:
    scene, path = frame(height), inputs.folder / "written.mp4"

    def call() -> None:
        with VideoWriter(path, 30) as video:
            _exhaust(map(video.write, repeat(scene, 30)))
        path.unlink()

    return call


def draw(_: Inputs, boxes: int) -> Call:
    xyxy = random_boxes(np.random.default_rng(0), boxes)
    found = Detections(xyxy, np.ones(boxes, np.float32), np.arange(boxes), class_names(boxes))
    return partial(draw_boxes, frame(720), found)


def open_val(inputs: Inputs, pictures: int) -> Call:
    root = inputs.dataset("yolo", pictures)
    return lambda: open_dataset(root).split("val")


def evaluate_val(inputs: Inputs, pictures: int) -> Call:
    detector = Detector(inputs.bundle(1000, 64), "cpu", **EVAL_SETTINGS)
    return partial(evaluate, detector, open_dataset(inputs.dataset("yolo", 10 * pictures)))


def score_pictures(_: Inputs, pictures: int) -> Call:
    return partial(_all_figures, *predictions(pictures, 80), class_names(80))


def score_classes(_: Inputs, classes: int) -> Call:
    return partial(_all_figures, *predictions(5000, classes), class_names(classes))


def predictions(pictures: int, classes: int) -> tuple[list[Sample], list[Detections]]:
    """Labels, and detections whose best lie near them."""
    rng, no = np.random.default_rng(0), np.zeros(BOXES, bool)
    samples, detections = [], []
    for _ in range(pictures):
        sample = Sample(Path(), HEIGHT, WIDTH, random_boxes(rng, BOXES), rng.integers(0, classes, BOXES), no, no)
        xyxy, class_id = random_boxes(rng, DETECTIONS), rng.integers(0, classes, DETECTIONS)
        near = np.arange(5 * BOXES)
        xyxy[near] = sample.xyxy[near % BOXES] + rng.uniform(-4, 4, (len(near), 4))
        class_id[near] = sample.class_id[near % BOXES]
        samples.append(sample)
        detections.append(Detections(xyxy, np.sort(rng.random(DETECTIONS, np.float32) ** 8)[::-1], class_id))
    return samples, detections


def _all_figures(samples: list[Sample], detections: list[Detections], names: tuple[str, ...]) -> None:
    scores = score_detections(samples, detections, names)
    Report.of(Evaluation("val", names, samples, detections, scores, {i: i for i in range(len(names))})).to_json()


def _exhaust(items: Iterable[object]) -> None:
    deque(items, maxlen=0)


def main(name: str, folder: str, size: str) -> None:
    """Print the call's seconds: the median, where it is quick enough to repeat."""
    call, spans_s = globals()[name](Inputs(Path(folder)), int(size)), []
    while sum(spans_s) < _REPEAT_FOR_S:
        started_s = perf_counter()
        call()
        spans_s.append(perf_counter() - started_s)
    print(median(spans_s))


if __name__ == "__main__":
    main(*sys.argv[1:])
