"""lookonce beside Ultralytics on the CPU, with the same ONNX file, picture and thresholds.

    python -m benchmarks.cpu_peers MODEL.onnx PICTURE --peer-python PEERS/bin/python

Each side runs in processes of its own, in turn, through the call that its users make.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

from benchmarks.scenes import FRAME_SIZES
from benchmarks.timing import spread
from lookonce_export.export import export

# Each defines `detect(frame)`, which gives the number of boxes, and `session`, its ONNX Runtime session.
SET_UP = {
    "lookonce": """
from lookonce import Detector
detector = Detector(model, device="cpu", score=0.25, iou=0.5)
detect = lambda frame: len(detector(frame))
session = lambda: detector._backend._session
""",
    "ultralytics": """
from ultralytics import YOLO
yolo = YOLO(model, task="detect")
detect = lambda frame: len(yolo.predict(frame, device="cpu", conf=0.25, iou=0.5, verbose=False)[0].boxes)
session = lambda: yolo.predictor.model.backend.session
""",
}

PROGRAM = """
import json, sys, time, cv2
model, repeats, *pictures = sys.argv[1:]
{set_up}
result = dict(boxes=detect(cv2.imread(pictures[0])), first_box_at=time.time(), calls=[])

run = session().run
def timed_run(*arguments):
    global network_s
    started = time.perf_counter()
    outputs = run(*arguments)
    network_s = time.perf_counter() - started
    return outputs
session().run = timed_run

for picture in pictures if int(repeats) else []:
    frame, calls = cv2.imread(picture), []
    for _ in range(int(repeats) + 10):
        started = time.perf_counter()
        detect(frame)
        calls.append((time.perf_counter() - started, network_s))
    result["calls"].append(calls[10:])
    result.setdefault("peak_kb", next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line))
print(json.dumps(result))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--peer-python", required=True, help="the Python of an environment that has Ultralytics")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bundle = export(options.model, Path(folder, "bundle"))
        sizes = list(FRAME_SIZES)  # start-up and memory are taken on the first
        pictures = [f"{folder}/{size}.jpg" for size in sizes]
        for size, picture in zip(sizes, pictures, strict=True):
            cv2.imwrite(picture, cv2.resize(cv2.imread(str(options.picture)), FRAME_SIZES[size][::-1]))
        environment = {**os.environ, "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": folder}
        sides = {"lookonce": (sys.executable, bundle.path), "ultralytics": (options.peer_python, options.model)}

        def run(name: str, repeats: int) -> dict:
            (python, model), started = sides[name], time.time()
            command = [python, "-c", PROGRAM.format(set_up=SET_UP[name]), str(model), str(repeats), *pictures]
            printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
            result = json.loads(printed.splitlines()[-1])
            return {**result, "start_s": result["first_box_at"] - started}

        for name in sides:  # fills the disk cache
            run(name, 0)
        rounds = [{name: run(name, 100) for name in sides} for _ in range(options.rounds)]

    report = {}
    for name in sides:
        runs = [both[name] for both in rounds]
        report[name] = {
            "boxes": runs[0]["boxes"],
            "start_to_first_box_s": round(statistics.median(run["start_s"] for run in runs), 3),
            "peak_memory_mb": round(statistics.median(run["peak_kb"] for run in runs) / 1024),
        }
        for index, size in enumerate(sizes):
            calls = [call for run in runs for call in run["calls"][index]]
            report[name][f"{size} whole call"] = spread([whole * 1e6 for whole, _ in calls])
            report[name][f"{size} outside the network"] = spread([(whole - inside) * 1e6 for whole, inside in calls])
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
