"""How scoring and `lookonce inspect` grow with their input, on made-up data.

python -m benchmarks.data_scale score [--pictures 5000] [--classes 80]
python -m benchmarks.data_scale make|inspect FOLDER [--pictures 100000] [--classes 1000]

`make` writes a dataset of each format under FOLDER, and `inspect` times the command on each.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce import Detections
from lookonce_data import Evaluation, Sample, score_detections
from lookonce_data.report import Report

WIDTH, HEIGHT = 640, 480
BOXES = 7  # a picture, as in COCO
DETECTIONS = 300  # a picture: the most that `eval` keeps


def random_boxes(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    corner = rng.uniform(0, (WIDTH - 200, HEIGHT - 200), (count, 2))
    return np.hstack([corner, corner + rng.uniform(10, 200, (count, 2))]).astype(np.float32)


def time_scoring(pictures: int, classes: int) -> None:
    rng, no = np.random.default_rng(0), np.zeros(BOXES, bool)
    samples, detections = [], []
    for _ in range(pictures):
        sample = Sample(Path(), HEIGHT, WIDTH, random_boxes(rng, BOXES), rng.integers(0, classes, BOXES), no, no)
        xyxy, class_id = random_boxes(rng, DETECTIONS), rng.integers(0, classes, DETECTIONS)
        near = np.arange(5 * BOXES)  # the best detections lie near the objects
        xyxy[near] = sample.xyxy[near % BOXES] + rng.uniform(-4, 4, (len(near), 4))
        class_id[near] = sample.class_id[near % BOXES]
        samples.append(sample)
        detections.append(Detections(xyxy, np.sort(rng.random(DETECTIONS, np.float32) ** 8)[::-1], class_id))
    names = tuple(map(str, range(classes)))
    started = perf_counter()
    scores = score_detections(samples, detections, names)
    scored = perf_counter()
    Report.of(Evaluation("val", names, samples, detections, scores, {i: i for i in range(classes)})).to_json()
    coco_s, all_s = scored - started, perf_counter() - started
    print(f"{pictures:,} pictures, {classes:,} classes: COCO {coco_s:.1f} s, all {all_s:.1f} s")


def make_dataset(root: Path, kind: str, pictures: int, classes: int) -> None:
    rng = np.random.default_rng(0)
    jpeg = cv2.imencode(".jpg", np.zeros((HEIGHT, WIDTH), np.uint8))[1].tobytes()
    for split, numbers in ("val", range(pictures // 10)), ("train", range(pictures // 10, pictures)):
        folder = root / split
        folder.mkdir(parents=True)
        annotations = []
        for number in numbers:
            comment = b"\xff\xfe\x00\x0a" + number.to_bytes(8, "big")  # so that no two files are alike
            (folder / f"{number}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])
            corners = random_boxes(rng, BOXES).round().astype(int).tolist()
            boxes = list(zip(rng.integers(0, classes, BOXES).tolist(), corners, strict=True))
            if kind == "coco":
                annotations += [
                    {"image_id": number, "category_id": c, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                    for c, (x1, y1, x2, y2) in boxes
                ]
            else:
                suffix, text = ("txt", yolo_rows(boxes)) if kind == "yolo" else ("xml", voc_xml(boxes))
                (folder / f"{number}.{suffix}").write_text(text)
        if kind == "coco":
            images = [{"id": number, "file_name": f"{number}.jpg"} for number in numbers]
            categories = [{"id": c, "name": f"class {c}"} for c in range(classes)]
            stored = {"images": images, "annotations": annotations, "categories": categories}
            (folder / "_annotations.coco.json").write_text(json.dumps(stored))
    if kind == "yolo":
        (root / "data.yaml").write_text(f"train: train\nval: val\nnames: {[f'class {c}' for c in range(classes)]}")


def yolo_rows(boxes: list[tuple[int, list[int]]]) -> str:
    rows = ((c, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for c, (x1, y1, x2, y2) in boxes)
    return "".join(f"{c} {x / WIDTH:.6f} {y / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n" for c, x, y, w, h in rows)


def voc_xml(boxes: list[tuple[int, list[int]]]) -> str:
    objects = "".join(
        f"<object><name>class {c}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for c, (x1, y1, x2, y2) in boxes
    )
    return f"<annotation>\n{objects}</annotation>\n"


def time_inspect(root: Path) -> None:
    started = perf_counter()
    command = [sys.executable, "-m", "lookonce_cli", "inspect", str(root)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"inspect failed on {root}")
    print(f"{root.name}: {perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("score", "make", "inspect"))
    parser.add_argument("folder", type=Path, nargs="?", default=Path("scale-datasets"))
    parser.add_argument("--pictures", type=int)
    parser.add_argument("--classes", type=int)
    options = parser.parse_args()
    if options.what == "score":
        time_scoring(options.pictures or 5000, options.classes or 80)
        return
    pictures, classes = options.pictures or 100_000, options.classes or 1000
    for kind in "yolo", "voc", "coco":
        root = options.folder / f"{kind}-{pictures}-{classes}"
        if options.what == "make":
            make_dataset(root, kind, pictures, classes)
        else:
            time_inspect(root)


if __name__ == "__main__":
    main()
