"""Made-up inputs of any size. Each is written once, and found again by its name."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray

from lookonce.video import VideoWriter
from lookonce_export.export import export
from tests.export.yolo_graphs import Net

WIDTH, HEIGHT = 640, 480  # of a dataset's pictures
BOXES = 7  # a picture, as in COCO
CLASSES = 1000  # of a dataset

_SCENES = 500

LabelledBoxes = list[tuple[int, list[int]]]


@dataclass(frozen=True)
class Inputs:
    folder: Path

    def picture(self, height: int) -> Path:
        return self._made(f"{height}p.jpg", lambda path: cv2.imwrite(str(path), frame(height)))

    def video(self, height: int, frames: int) -> Path:
        def write(path: Path) -> None:
            scene = frame(height)
            with VideoWriter(path, 30) as video:
                for number in range(frames):
                    video.write(np.roll(scene, 2 * number, axis=1))

        return self._made(f"{height}p-{frames}.mp4", write)

    def pictures(self, count: int) -> Path:
        """A folder of pictures. Datasets link to them, to spare the disk."""

        def write(path: Path) -> None:
            path.mkdir()
            for number in range(count):
                comment = b"\xff\xfe\x00\x0a" + number.to_bytes(8, "big")  # so that no two files are alike
                jpeg = _jpeg(number % _SCENES)
                (path / f"{number}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])

        return self._made(f"pictures-{count}", write)

    def dataset(self, kind: str, count: int) -> Path:
        """`yolo`, `voc` or `coco`. A tenth of the pictures are `val`."""
        return self._made(f"{kind}-{count}", lambda path: _write_dataset(path, kind, self.pictures(count), count))

    def class_folders(self, classes: int) -> Path:
        """Ten pictures of each class."""

        def write(path: Path) -> None:
            pictures = self.pictures(10 * classes)
            for number in range(10 * classes):
                (path / str(number // 10)).mkdir(parents=True, exist_ok=True)
                os.link(pictures / f"{number}.jpg", path / str(number // 10) / f"{number}.jpg")

        return self._made(f"classes-{classes}", write)

    def model(self, classes: int = 80, side: int = 320) -> Path:
        return self._made(f"model-{classes}-{side}.onnx", lambda path: onnx.save(_model(classes, side), path))

    def bundle(self, classes: int = 80, side: int = 320) -> Path:
        return self._made(f"bundle-{classes}-{side}", lambda path: export(self.model(classes, side), path))

    def checkpoint(self, classes: int) -> Path:
        """The default model, untrained."""

        def write(path: Path) -> None:
            from lookonce_train import train

            data = path.with_name(f"{path.name}-data")
            _write_dataset(data, "yolo", self.pictures(10), 10, classes)
            train(data, path, epochs=1, size=320, val_split="none", device="cpu", pretrained=False)
            shutil.rmtree(data)

        return self._made(f"run-{classes}", write)

    def _made(self, name: str, write: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            draft = self.folder / f"draft-{os.getpid()}-{name}"
            write(draft)
            draft.rename(path)
        return path


def frame(height: int, width: int | None = None, seed: int = 0) -> NDArray[np.uint8]:
    """Blotches of colour; 16:9 unless `width` is given."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return cv2.resize(coarse, (width or height * 16 // 9, height), interpolation=cv2.INTER_CUBIC)


def random_boxes(rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    corner = rng.uniform(0, (WIDTH - 200, HEIGHT - 200), (count, 2))
    return np.hstack([corner, corner + rng.uniform(10, 200, (count, 2))]).astype(np.float32)


def class_names(count: int) -> tuple[str, ...]:
    return tuple(f"class {number}" for number in range(count))


@cache
def _jpeg(seed: int) -> bytes:
    return cv2.imencode(".jpg", frame(HEIGHT, WIDTH, seed), [cv2.IMWRITE_JPEG_QUALITY, 10])[1].tobytes()


def _model(classes: int, side: int) -> onnx.ModelProto:
    """YOLOv8's output from a few random layers, so that lookonce's own work is much of the time.

    As in a trained network, a few scores in a hundred pass 0.001, and a few in a picture pass 0.25.
    """
    rng, net = np.random.default_rng(0), Net(gain=1)
    features, channels, levels = net.Sub(net.features, 0.5), 3, []
    for stride, width in (4, 16), (8, 32), (16, 32), (32, 32):
        step = 4 if stride == 4 else 2
        weight = rng.normal(0, (30 if stride == 4 else 2) ** 0.5, (width, channels, step, step)) / channels**0.5 / step
        features, channels = net.Tanh(net.Conv(features, weight, strides=[step, step])), width
        if stride == 4:
            continue
        weight = rng.normal(0, 5.5 / width**0.5, (4 + classes, width, 1, 1))
        maps = net.Conv(features, weight, np.array([0.0] * 4 + [-13.5] * classes))
        values = net.Sigmoid(net.Reshape(maps, [0, 4 + classes, -1]))
        cells = np.mgrid[: side // stride, : side // stride][::-1].reshape(1, 2, -1)
        boxes = net.Add(net.Mul(net.cut(values, 0, 4), 2.0 * stride), np.hstack([cells, cells * 0 + 2.0]) * stride)
        levels.append(net.Concat(boxes, net.cut(values, 4, 4 + classes), axis=1))
    names = str(dict(enumerate(class_names(classes))))
    metadata = {"task": "detect", "stride": "32", "imgsz": str([side, side]), "names": names}
    return net.model(net.Concat(*levels, axis=2), size=side, metadata=metadata)


def _write_dataset(root: Path, kind: str, pictures: Path, count: int, classes: int = CLASSES) -> None:
    rng, names = np.random.default_rng(0), class_names(classes)
    for split, numbers in ("val", range(count // 10)), ("train", range(count // 10, count)):
        folder = root / split
        folder.mkdir(parents=True)
        annotations = []
        for number in numbers:
            os.link(pictures / f"{number}.jpg", folder / f"{number}.jpg")
            corners = random_boxes(rng, BOXES).round().astype(int).tolist()
            boxes = list(zip(rng.integers(0, classes, BOXES).tolist(), corners, strict=True))
            if kind == "coco":
                annotations += [
                    {"image_id": number, "category_id": c, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                    for c, (x1, y1, x2, y2) in boxes
                ]
            else:
                suffix, text = ("txt", _yolo_rows(boxes)) if kind == "yolo" else ("xml", _voc_xml(boxes))
                (folder / f"{number}.{suffix}").write_text(text)
        if kind == "coco":
            images = [{"id": number, "file_name": f"{number}.jpg"} for number in numbers]
            categories = [{"id": number, "name": name} for number, name in enumerate(names)]
            stored = {"images": images, "annotations": annotations, "categories": categories}
            (folder / "_annotations.coco.json").write_text(json.dumps(stored))
    if kind == "yolo":
        (root / "data.yaml").write_text(f"train: train\nval: val\nnames: {list(names)}")


def _yolo_rows(boxes: LabelledBoxes) -> str:
    rows = ((c, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for c, (x1, y1, x2, y2) in boxes)
    return "".join(f"{c} {x / WIDTH:.6f} {y / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}\n" for c, x, y, w, h in rows)


def _voc_xml(boxes: LabelledBoxes) -> str:
    objects = "".join(
        f"<object><name>class {c}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for c, (x1, y1, x2, y2) in boxes
    )
    return f"<annotation>\n{objects}</annotation>\n"
