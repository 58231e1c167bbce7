"""COCO's figures from lookonce and from pycocotools, for the same made-up predictions, and each side's time.

    python -m benchmarks.coco_peers --peer-python PEERS/bin/python [--pictures 5000]

Each side starts from arrays in memory. It exits 1 if a figure differs by more than a millionth.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from time import perf_counter

import numpy as np

from benchmarks.scale.calls import predictions
from benchmarks.scale.inputs import class_names
from lookonce_data import score_detections
from lookonce_data.scores import to_xywh

FIGURES = ("map50_95", "map50", "map75", "small", "medium", "large", "recall50_95")
TOLERANCE = 1e-6

PEER = """
import contextlib, importlib.metadata, json, sys, time, numpy
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
file, pictures, classes = sys.argv[1:]
labels, detections = numpy.load(file).values()
started = time.perf_counter()
with contextlib.redirect_stdout(None):
    truth = COCO()
    truth.dataset = dict(
        info={},
        images=[dict(id=number) for number in range(int(pictures))],
        categories=[dict(id=number) for number in range(int(classes))],
        annotations=[
            dict(id=number, image_id=int(picture), bbox=[x, y, w, h], area=w * h, category_id=int(kind), iscrowd=0)
            for number, (picture, x, y, w, h, kind) in enumerate(labels.tolist(), 1)
        ],
    )
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(detections), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
figures = [*scorer.stats[:6], scorer.stats[8]]
print(json.dumps([importlib.metadata.version("pycocotools"), time.perf_counter() - started, figures]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", required=True, help="the Python of an environment that has pycocotools")
    parser.add_argument("--pictures", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=80)
    options = parser.parse_args()
    samples, detections = predictions(options.pictures, options.classes)

    started_s = perf_counter()
    scores = score_detections(samples, detections, class_names(options.classes))
    ours_s = perf_counter() - started_s
    ours = [scores.map50_95, scores.map50, scores.map75, *scores.by_size.values(), scores.recall50_95]

    def rows(number: int, xyxy: np.ndarray, *columns: np.ndarray) -> np.ndarray:
        return np.column_stack([np.full(len(xyxy), number), to_xywh(xyxy), *columns])

    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        labels = [rows(number, sample.xyxy, sample.class_id) for number, sample in enumerate(samples)]
        found = [rows(number, one.xyxy, one.confidence, one.class_id) for number, one in enumerate(detections)]
        np.savez(file.name, np.vstack(labels), np.vstack(found))
        command = [options.peer_python, "-c", PEER, file.name, str(options.pictures), str(options.classes)]
        version, theirs_s, theirs = json.loads(subprocess.check_output(command))

    # pycocotools says -1 for a size that no object has.
    difference = max(abs((-1 if own is None else own) - other) for own, other in zip(ours, theirs, strict=True))
    report = {
        "lookonce": {"seconds": round(ours_s, 2), **dict(zip(FIGURES, ours, strict=True))},
        f"pycocotools {version}": {"seconds": round(theirs_s, 2), **dict(zip(FIGURES, theirs, strict=True))},
        "largest_difference": difference,
    }
    print(json.dumps(report, indent=2))
    sys.exit(int(difference > TOLERANCE))


if __name__ == "__main__":
    main()
