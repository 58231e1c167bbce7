"""Trains Ultralytics' YOLO11n from scratch on BCCD, in a Python of its own, as the trainer's comparison."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from lookonce_data import open_dataset

# Ultralytics leaves one core free, which of two is half: it gets them all here, as lookonce does.
_TRAIN = """
import os, sys, torch, ultralytics
model = ultralytics.YOLO("yolo11n.yaml")
model.add_callback("on_train_start", lambda _: torch.set_num_threads(os.cpu_count()))
model.train(data="data.yaml", epochs=int(sys.argv[1]), imgsz=320, batch=8, device="cpu", pretrained=False,
            val=False, plots=False, project=os.getcwd(), name="run")
"""
_EXPORT = "import ultralytics; ultralytics.YOLO('run/weights/last.pt').export(format='onnx', imgsz=320, simplify=False)"


def train_yolo11n(python: Path, bccd: Path, folder: Path, epochs: int = 40) -> tuple[Path, float]:
    """The trained model's ONNX file, and the seconds that training took."""
    _write_as_yolo(bccd, folder)
    offline = os.environ | {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}

    def run(program: str) -> None:
        command = [python.absolute(), "-c", program, str(epochs)]
        subprocess.run(command, cwd=folder, env=offline, stdout=sys.stderr, check=True)

    started = time.monotonic()
    run(_TRAIN)
    seconds = time.monotonic() - started
    run(_EXPORT)
    return folder / "run/weights/last.onnx", seconds


def _write_as_yolo(bccd: Path, folder: Path) -> None:
    """The trainval split. Ultralytics always ends with a validation, so it gets one picture for that."""
    dataset = open_dataset(bccd)
    samples = dataset.split("trainval")
    for split, members in ("train", samples), ("val", samples[:1]):
        for kind in "images", "labels":
            (folder / kind / split).mkdir(parents=True)
        for sample in members:
            shutil.copyfile(sample.path, folder / "images" / split / sample.path.name)
            first, last = np.hsplit(sample.xyxy / ((sample.width, sample.height) * 2), 2)
            rows = np.column_stack([sample.class_id, (first + last) / 2, last - first])
            np.savetxt(folder / "labels" / split / f"{sample.path.stem}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    described = {"train": "images/train", "val": "images/val", "names": dataset.class_names}
    (folder / "data.yaml").write_text(json.dumps({"path": str(folder.absolute()), **described}))
