"""COCO's mAP, from hotcoco: a Rust port of pycocotools that takes arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from lookonce.detections import Detections
from lookonce.errors import InvalidValueError, LookonceError
from lookonce_data.samples import Sample

SIZES = ("small", "medium", "large")  # under 32², up to 96², and over, in pixels
MAX_DETECTIONS = 100  # COCO's, for each class in each picture

_PICTURES_A_BATCH = 500

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class ClassScore:
    """One class's COCO figures, as fractions."""

    boxes: int
    map50: float
    map50_95: float
    recall50_95: float


@dataclass(frozen=True)
class Scores:
    """COCO's figures, as fractions, averaged over the classes that have boxes."""

    map50: float
    map75: float
    map50_95: float
    recall50_95: float
    by_size: Mapping[str, float | None]  # mAP50-95; None for a size that no object has
    per_class: Mapping[str, ClassScore]  # the classes that have boxes


def score_detections(samples: Sequence[Sample], detections: Sequence[Detections], class_names: Sequence[str]) -> Scores:
    """Score each sample's detections. Both index `class_names`. A sample may come twice, as in a bootstrap.

    Crowd regions and difficult objects are neither hits nor misses.
    """
    boxes = _checked_boxes(samples, detections, class_names)
    present = np.flatnonzero(boxes)
    # In batches, only the matches are kept: a quarter of the memory that the boxes themselves take in hotcoco.
    matcher = hotcoco.StreamingEval(_categories(boxes), params=_params(boxes))
    for start in range(0, len(samples), _PICTURES_A_BATCH):
        batch = slice(start, start + _PICTURES_A_BATCH)
        matcher.update(*_truth(samples[batch], start), _rows(detections[batch], start, boxes > 0))
    evaluator = matcher.finalize()
    evaluator.accumulate()
    result = evaluator.eval
    assert result is not None
    precision = np.asarray(result["precision"])[..., 0]  # (IoU, recall, class, size); -1 where there is no object
    recall = np.asarray(result["recall"])[:, :, 0, 0].mean(axis=0)
    ap = precision[..., 0].mean(axis=1)  # (IoU, class)
    names = unique_names(class_names)
    return Scores(
        map50=float(ap[0].mean()),
        map75=float(ap[5].mean()),
        map50_95=float(ap.mean()),
        recall50_95=float(recall.mean()),
        by_size={size: _mean(precision[..., index]) for index, size in enumerate(SIZES, 1)},
        per_class={
            names[class_id]: ClassScore(int(boxes[class_id]), float(ap[0, i]), float(ap[:, i].mean()), float(recall[i]))
            for i, class_id in enumerate(present)
        },
    )


def coco_evaluator(
    samples: Sequence[Sample], detections: Sequence[Detections], class_names: Sequence[str]
) -> hotcoco.COCOeval:
    """An evaluator that can show each match. Its image ids index `samples`, and its categories `class_names`."""
    boxes = _checked_boxes(samples, detections, class_names)
    images, annotations = _truth(samples, 0)
    truth = hotcoco.COCO({"images": images, "annotations": annotations, "categories": _categories(boxes)})
    evaluator = hotcoco.COCOeval(truth, truth.load_res(_rows(detections, 0, boxes > 0)), "bbox")
    evaluator.params = _params(boxes)
    return evaluator


def require_boxes(samples: Sequence[Sample], num_classes: int) -> NDArray[np.intp]:
    """How many objects of each class a detector is expected to find. None at all is an error."""
    ids = np.concatenate([np.empty(0, np.int64), *(sample.class_id[sample.counted] for sample in samples)])
    if not len(ids):
        raise LookonceError(f"None of these {len(samples):,} pictures has a box to score against. Use another split.")
    return np.bincount(ids, minlength=num_classes)


def unique_names(class_names: Sequence[str]) -> list[str]:
    """Names to key a table by: one that several classes have gets each one's number."""
    uses = Counter(class_names)
    return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(class_names)]


def to_xywh(xyxy: NDArray[np.float32]) -> NDArray[np.float64]:
    xywh = xyxy.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh


def object_areas(samples: Sequence[Sample]) -> NDArray[np.float64]:
    """Every box's area in pixels: its mask's, where COCO states one."""
    xywh = to_xywh(np.concatenate([sample.xyxy for sample in samples]))
    stated = np.concatenate([np.zeros(len(s.xyxy)) if s.area is None else s.area for s in samples])
    return np.where((stated > 0) & (stated < 1e10), stated, xywh[:, 2] * xywh[:, 3])


def _mean(precision: NDArray[Any]) -> float | None:
    known = precision[precision >= 0]
    return float(known.mean()) if known.size else None


def _checked_boxes(
    samples: Sequence[Sample], detections: Sequence[Detections], class_names: Sequence[str]
) -> NDArray[np.intp]:
    if len(samples) != len(detections):
        raise InvalidValueError(f"There are {len(samples)} pictures, but detections for {len(detections)}.")
    return require_boxes(samples, len(class_names))


def _categories(boxes: NDArray[np.intp]) -> Records:
    return [{"id": index, "name": str(index)} for index in range(len(boxes))]


def _params(boxes: NDArray[np.intp]) -> hotcoco.Params:
    params = hotcoco.Params("bbox")
    params.cat_ids, params.max_dets = np.flatnonzero(boxes).tolist(), [MAX_DETECTIONS]
    return params


def _truth(samples: Sequence[Sample], first_id: int) -> tuple[Records, Records]:
    """COCO's images and annotations."""
    images = [{"id": index, "height": s.height, "width": s.width} for index, s in enumerate(samples, first_id)]
    area = object_areas(samples)
    # COCO ignores an object outside the range of sizes, and whatever matches it: just what `difficult` asks.
    area[np.concatenate([sample.difficult for sample in samples])] = 1e11
    columns = {
        "id": np.arange(len(area)) + 1,
        "image_id": np.repeat(np.arange(len(samples)) + first_id, [len(sample.xyxy) for sample in samples]),
        "category_id": np.concatenate([sample.class_id for sample in samples]),
        "bbox": to_xywh(np.concatenate([sample.xyxy for sample in samples])),
        "area": area,
        "iscrowd": np.concatenate([sample.crowd for sample in samples]),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return images, [dict(zip(columns, row, strict=True)) for row in rows]


def _rows(detections: Sequence[Detections], first_id: int, scored: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(N, 7) of picture, x, y, width, height, score and class, for the classes that are `scored`."""
    class_id = np.concatenate([found.class_id for found in detections])
    if len(class_id) and not 0 <= class_id.min() <= class_id.max() < len(scored):
        raise InvalidValueError(f"A detection has class {class_id.max()}, but there are {len(scored)} class names.")
    rows = np.empty((len(class_id), 7))
    rows[:, 0] = np.repeat(np.arange(len(detections)) + first_id, [len(found) for found in detections])
    rows[:, 1:5] = to_xywh(np.concatenate([found.xyxy for found in detections]))
    rows[:, 5] = np.concatenate([found.confidence for found in detections])
    rows[:, 6] = class_id
    return rows.compress(scored[class_id], axis=0)
