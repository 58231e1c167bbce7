"""The trainer's accuracy runs, through the commands that users type.

    python -m benchmarks.accuracy DATA_FOLDER [RUN...] [--keep FOLDER] [--yolo11n FILE.onnx] [--peer-python PYTHON]

DATA_FOLDER holds `bccd` and `aquarium`. Each run prints one line of JSON. They are timed: keep the machine idle.
`bccd-yolo11n` trains the peer, and needs a Python that has Ultralytics.
"""

from __future__ import annotations

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

from benchmarks.scenes import FRAME_SIZES
from benchmarks.yolo11n_training import train_yolo11n
from lookonce import Detector


@dataclass(frozen=True)
class Run:
    dataset: str
    options: str
    split: str | None  # to score on; None to build FP16 and INT8 engines instead


PEER = "bccd-yolo11n"
FEW = "four pictures of bccd"
RUNS = {
    "bccd-defaults": Run("bccd", "--minutes 2", "test"),
    "bccd-trainval": Run("bccd", "--minutes 3.6 --size 320 --train-split trainval --val-split none", "test"),
    "bccd-yolov1": Run("bccd", "--minutes 9.9 --model yolov1-resnet18", "test"),
    "aquarium": Run("aquarium", "--minutes 15", "val"),
    "yolov1-tiny-overfit": Run(FEW, "--epochs 60 --model yolov1-tiny --no-augment --val-split none", "train"),
    "yolov1-full": Run(FEW, "--epochs 8 --model yolov1 --no-augment --val-split none", None),
}


def lookonce(*arguments: object) -> str:
    command = [sys.executable, "-m", "lookonce_cli", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def few_pictures(bccd: Path, folder: Path) -> Path:
    for name, suffix in ("JPEGImages", ".jpg"), ("Annotations", ".xml"):
        (folder / "train").mkdir(parents=True, exist_ok=True)
        for stem in (bccd / "ImageSets" / "Main" / "train.txt").read_text().split()[:4]:
            shutil.copy(bccd / name / f"{stem}{suffix}", folder / "train")
    return folder


def build_engines(bundle: Path, pictures: Path) -> dict[str, list[int]]:
    lookonce("calibrate", bundle, pictures, "--max-drop", 100)
    for precision in "fp16", "int8":
        lookonce("build", bundle, "--precision", precision)
    return {"engines_mb": sorted(round(path.stat().st_size / 1e6) for path in bundle.glob("engines/*.engine"))}


def measure(run: Run, data: Path, folder: Path) -> dict[str, Any]:
    """Train, export, and score the exported model."""
    dataset = few_pictures(data / "bccd", folder / "data") if run.dataset == FEW else data / run.dataset
    started = time.monotonic()
    lookonce("train", dataset, "--out", folder / "run", "--device", "cpu", *run.options.split())
    wall_s = time.monotonic() - started
    with (folder / "run" / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    result = {
        "wall_s": round(wall_s, 1),
        "epochs": round(float(rows[-1]["epoch"]), 1),
        "steps": int(rows[-1]["step"]),
        "first_and_last_loss": [round(float(row["loss"]), 3) for row in (rows[0], rows[-1])],
    }
    lookonce("export", folder / "run", "--out", folder / "bundle")
    if run.split is None:
        return result | build_engines(folder / "bundle", dataset)
    return result | score(folder / "bundle", dataset, run.split)


def measure_peer(python: Path, bccd: Path, folder: Path) -> dict[str, Any]:
    """YOLO11n on the pictures of `bccd-trainval`, scored in the same way."""
    model, wall_s = train_yolo11n(python, bccd, folder)
    lookonce("export", model, "--out", folder / "bundle")
    return {"wall_s": round(wall_s, 1)} | score(folder / "bundle", bccd, "test")


def score(bundle: Path, dataset: Path, split: str) -> dict[str, float]:
    scores = json.loads(lookonce("eval", bundle, dataset, "--split", split, "--device", "cpu", "--json"))
    return {name: round(scores[name], 4) for name in ("map50", "map50_95")}


def whole_call_ms(bundles: dict[str, Path], picture: Path) -> dict[str, float]:
    """Each bundle's median `Detector` call on a 1080p frame. They take turns, so that both meet the same machine."""
    frame = cv2.resize(cv2.imread(str(picture)), FRAME_SIZES["1080p"][::-1])
    detectors = {name: Detector(path, device="cpu") for name, path in bundles.items()}
    calls_s: dict[str, list[float]] = {name: [] for name in bundles}
    for _ in range(10):
        for name, detector in detectors.items():
            for _ in range(20):
                started = time.perf_counter()
                detector(frame)
                calls_s[name].append(time.perf_counter() - started)
    return {f"{name}_ms": round(statistics.median(calls) * 1000, 2) for name, calls in calls_s.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"by default, all of: {', '.join(RUNS)}")
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs and bundles in")
    parser.add_argument("--yolo11n", type=Path, help="a YOLO11n for BCCD at 320 px, to time beside bccd-trainval")
    parser.add_argument("--peer-python", type=Path, help=f"a Python with Ultralytics, for the run {PEER}")
    options = parser.parse_args()
    if unknown := set(options.runs) - {*RUNS, PEER}:
        parser.error(f"there is no run {', '.join(unknown)}")
    if PEER in options.runs and not options.peer_python:
        parser.error(f"{PEER} needs --peer-python")

    with tempfile.TemporaryDirectory() as scratch:
        for name in options.runs or RUNS:
            folder = (options.keep or Path(scratch)) / name
            if name == PEER:
                result = measure_peer(options.peer_python, options.data / "bccd", folder)
            else:
                result = measure(RUNS[name], options.data, folder)
            if options.yolo11n and name == "bccd-trainval":
                lookonce("export", options.yolo11n, "--out", folder / "yolo11n")
                bundles = {"nano": folder / "bundle", "yolo11n": folder / "yolo11n"}
                result |= whole_call_ms(bundles, min((options.data / "bccd" / "JPEGImages").iterdir()))
            print(json.dumps({"run": name, **result}), flush=True)


if __name__ == "__main__":
    main()
