"""Small made-up datasets. Every picture is 100×80 and, unless a test says otherwise, has the same two boxes."""

import io
import json

import numpy as np
from PIL import Image

from lookonce_data import open_dataset

BOXES = [("cat", 10, 20, 50, 60), ("dog", 40, 8, 90, 40)]
ROWS = "0 0.3 0.5 0.4 0.5\n1 0.65 0.3 0.5 0.4\n"
NAMES = "names: [cat, dog]\n"


def picture(seed=0, size=(100, 80), kind="JPEG", mode="RGB", orientation=None):
    image = Image.fromarray(np.random.default_rng(seed).integers(0, 255, (size[1], size[0], 3), np.uint8))
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    stored = io.BytesIO()
    image.convert(mode).save(stored, kind, **({"exif": exif} if orientation else {}))
    return stored.getvalue()


JPEG = picture()


def xml(boxes=BOXES, size=(100, 80), filename="stale.jpg", inside=""):
    """Line 1 is the root, and each object has a line of its own from line 3."""
    objects = "".join(
        f"<object>{inside}<name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in boxes
    )
    return (
        f"<annotation>\n<filename>{filename}</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"
    )


def coco(*names, ids=(3, 17), size=(100, 80)):
    return {
        "images": [{"id": 10 * i, "file_name": n, "width": size[0], "height": size[1]} for i, n in enumerate(names)],
        "annotations": [
            {"id": 2 * i + j, "image_id": 10 * i, "category_id": ids[j], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for i in range(len(names))
            for j, (_, x1, y1, x2, y2) in enumerate(BOXES)
        ],
        "categories": [{"id": ids[0], "name": "cat"}, {"id": ids[1], "name": "dog"}],
    }


def write(root, files):
    """`files` is path → content, or paths whose suffix says what they hold."""
    usual = {"jpg": JPEG, "jpeg": JPEG, "txt": ROWS, "xml": xml()}
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
        content = usual[name.rpartition(".")[2].lower()] if content is None else content
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def usual(paths):
    return dict.fromkeys(paths.split())


def boxes_of(dataset, sample):
    corners = sample.xyxy.astype(float).round(3).tolist()
    return [(dataset.class_names[class_id], *box) for class_id, box in zip(sample.class_id, corners, strict=True)]


def only_boxes(root):
    dataset = open_dataset(root)
    (sample,) = dataset.split("all")
    return boxes_of(dataset, sample)


def problems_of(dataset):
    return [(problem.file.name, problem.line) for problem in dataset.problems]
