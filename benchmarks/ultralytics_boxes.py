"""How many of Ultralytics' boxes lookonce gives too, from the same ONNX file, on frames of many shapes.

    python -m benchmarks.ultralytics_boxes MODEL.onnx PICTURE_FOLDER --peer-python PEERS/bin/python

Both sides use their default thresholds. It exits 1 if fewer than 99% of either side's boxes have a twin.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce import Detector
from lookonce_export.export import export

SHAPES = (  # height, width: cameras', upright, square, odd, smaller than the input, and long strips
    (480, 640), (720, 1280), (1080, 1920), (2160, 3840), (1920, 1080), (640, 480), (320, 320), (500, 500),
    (333, 777), (479, 641), (1001, 317), (97, 131), (240, 321), (150, 1200), (1200, 150),
)  # fmt: skip
TARGET = 0.99

PEER = """
import sys, cv2, numpy
from ultralytics import YOLO
model, out, *frames = sys.argv[1:]
yolo = YOLO(model, task="detect")
found = [yolo.predict(cv2.imread(frame), device="cpu", verbose=False)[0].boxes.data.numpy() for frame in frames]
numpy.savez(out, *found)
"""


def distances_px(boxes: NDArray[np.float32], others: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each row of (xyxy, score, class), the largest edge gap to the nearest of `others` in its class."""
    gaps = np.abs(boxes[:, None, :4] - others[:, :4]).max(axis=2)
    return np.where(boxes[:, None, 5] == others[:, 5], gaps, np.inf).min(axis=1, initial=np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--peer-python", required=True, help="the Python of an environment that has Ultralytics")
    parser.add_argument("--per-shape", type=int, default=8, help="frames of each shape")
    options = parser.parse_args()

    pictures = sorted(options.pictures.glob("*.jpg"))
    shapes = [shape for shape in SHAPES for _ in range(options.per_shape)]
    with tempfile.TemporaryDirectory() as folder:
        frames = [f"{folder}/{index}.jpg" for index in range(len(shapes))]
        for index, (frame, shape) in enumerate(zip(frames, shapes, strict=True)):
            cv2.imwrite(frame, cv2.resize(cv2.imread(str(pictures[index % len(pictures)])), shape[::-1]))
        offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": folder}
        command = [options.peer_python, "-c", PEER, str(options.model), f"{folder}/peer.npz", *frames]
        subprocess.run(command, env=os.environ | offline, stdout=sys.stderr, check=True)
        theirs = list(np.load(f"{folder}/peer.npz").values())
        with Detector(export(options.model, Path(folder, "bundle")), device="cpu") as detector:
            found = [detector(cv2.imread(frame)) for frame in frames]
    ours = [np.column_stack([one.xyxy, one.confidence, one.class_id]) for one in found]

    print(f"{'frame':>10} {'Ultralytics':>12} {'lookonce':>9} {'within 1 px':>12} {'worst px':>9}")
    for wanted in (*SHAPES, None):
        pairs = [(a, b) for shape, a, b in zip(shapes, theirs, ours, strict=True) if wanted in (None, shape)]
        forward = np.concatenate([distances_px(a, b) for a, b in pairs])
        back = np.concatenate([distances_px(b, a) for a, b in pairs])
        share = min((forward <= 1).sum(), (back <= 1).sum()) / max(len(forward), len(back), 1)
        label = "all" if wanted is None else f"{wanted[0]}x{wanted[1]}"
        print(f"{label:>10} {len(forward):>12} {len(back):>9} {share:>12.1%} {forward.max(initial=0):>9.3f}")
    sys.exit(int(share < TARGET))


if __name__ == "__main__":
    main()
