"""Agreement: how much mAP50-95 a graph can be expected to lose against the float model, with no labels.

Each of the float model's detections is taken to be a real object with the probability that its score gives,
and to miss that object's true box by more the less sure it is. The other graph is asked for its score and box
at the same place in its output. It loses where its scores rank the detections worse, where its boxes move, and
where it finds something new. No lucky or unlucky label comes into it, so a few pictures give a steady figure.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.postprocess import as_rows, box_iou, decode_boxes, nms
from lookonce.spec import ModelSpec

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

_OWN_ERRORS = (0.45, 0.1)  # 1 − IoU of a detection with its object, at scores of 0 and of 1
LOWEST_SCORE = 0.02
_NEW_SCORE = 0.1  # a score that rises from under LOWEST_SCORE to over this is a new, false detection
_MOST_CANDIDATES = 3000
_MOST_DETECTIONS = 100
_NMS_IOU = 0.65
_RARE_CLASS_OBJECTS = 10  # classes count alike, as in mAP, but one with fewer objects than this is mostly noise


@dataclass(frozen=True)
class Reference:
    """The float model's detections in one picture, and where they lie in its output."""

    box_id: Indices
    class_id: Indices
    score: Floats
    xyxy_input: Floats
    candidates: Indices  # every (box, class) above LOWEST_SCORE, before NMS, as flat indices


@dataclass(frozen=True)
class Pairs:
    """A row a detection: the float model's score, the other graph's, and the IoU of their boxes."""

    picture: Indices
    class_id: Indices
    before: Floats
    after: Floats
    iou: Floats

    def __getitem__(self, rows: NDArray[Any]) -> Pairs:
        return Pairs(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Pairs]) -> Pairs:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def find_reference(spec: ModelSpec, output: NDArray[Any]) -> Reference:
    """From the float model's output for one picture."""
    raw, scores = _boxes_and_scores(spec, output)
    candidates = np.flatnonzero(scores > LOWEST_SCORE)
    best = candidates[np.argsort(-scores.ravel()[candidates], kind="stable")[:_MOST_CANDIDATES]]
    box_id, class_id = np.divmod(best, spec.num_classes)
    with np.errstate(all="ignore"):
        xyxy = decode_boxes(spec, raw[box_id], box_id)
        kept = np.flatnonzero(np.isfinite(xyxy).all(axis=1) & (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1))
        if spec.output.nms:
            kept = kept[nms(xyxy[kept], class_id[kept], _NMS_IOU, _MOST_DETECTIONS)]
    return Reference(box_id[kept], class_id[kept], scores.ravel()[best[kept]], xyxy[kept], candidates)


def pair_up(spec: ModelSpec, reference: Reference, output: NDArray[Any], picture: int) -> Pairs:
    """Set another graph's output for the picture numbered `picture` beside the float model's detections."""
    raw, scores = _boxes_and_scores(spec, output)
    box_id, known = reference.box_id, reference.candidates
    with np.errstate(all="ignore"):
        if spec.output.layout == "labelled" and not spec.output.nms:
            # An end-to-end head's rows come sorted by score, so a box keeps no place: find it by overlap.
            overlap = np.nan_to_num(box_iou(reference.xyxy_input, decode_boxes(spec, raw, np.arange(len(raw)))))
            theirs = scores[:, reference.class_id].T
            box_id = (overlap * (theirs > 0) - np.abs(theirs - reference.score[:, None])).argmax(axis=1)
            known = box_id * spec.num_classes + reference.class_id
        iou = np.nan_to_num(box_iou(reference.xyxy_input, decode_boxes(spec, raw[box_id], box_id)).diagonal())
    new = np.setdiff1d(np.flatnonzero(scores > _NEW_SCORE), known)
    new = new[np.argsort(-scores.ravel()[new], kind="stable")[:_MOST_DETECTIONS]]
    nothing = np.zeros(len(new), np.float32)
    return Pairs(
        np.full(len(box_id) + len(new), picture),
        np.concatenate([reference.class_id, new % spec.num_classes]),
        np.concatenate([reference.score, nothing]),
        np.concatenate([scores[box_id, reference.class_id], scores.ravel()[new]]),
        np.concatenate([iou, nothing]),
    )


def agreement_drop(pairs: Pairs) -> float:
    """The expected loss in points of mAP50-95."""
    return float(agreement_drops(pairs, np.ones((1, pairs.picture.max(initial=0) + 1)))[0])


def agreement_drops(pairs: Pairs, repeats: NDArray[Any]) -> NDArray[np.float64]:
    """`agreement_drop` for each row of `repeats`, which says how many times to count each picture."""
    lost, total = np.zeros((2, len(repeats)))
    for class_id in np.unique(pairs.class_id[pairs.before > 0]):
        own = pairs[pairs.class_id == class_id]
        counts = repeats[:, own.picture]
        weight = 1 / (counts @ own.before + _RARE_CLASS_OBJECTS)
        lost += weight * (_precision_sum(own, counts, own.before, 1) - _precision_sum(own, counts, own.after, own.iou))
        total += weight * (counts @ own.before)
    drops: NDArray[np.float64] = 100 * lost / total.clip(1e-12)
    return drops


def _precision_sum(pairs: Pairs, counts: NDArray[Any], score: Floats, iou: Floats | int) -> NDArray[np.float64]:
    """One class's expected AP50-95 times its expected number of objects, if its detections had this score and IoU."""
    # Independent errors add in squares, and the share of the ten IoU thresholds that a box passes falls in a line.
    error = np.hypot(np.interp(pairs.before, (0, 1), _OWN_ERRORS), 1 - iou)
    passed = (1 - 2 * error).clip(0) * (score > 0)
    order = np.argsort(-score, kind="stable")
    hits = (counts * pairs.before)[:, order]
    precision = hits.cumsum(axis=1) / counts[:, order].cumsum(axis=1).clip(1)
    total: NDArray[np.float64] = (hits * precision) @ passed[order]
    return total


def _boxes_and_scores(spec: ModelSpec, output: NDArray[Any]) -> tuple[Floats, Floats]:
    """(N, 4) raw box values and (N, C) scores, from 0 to 1."""
    rows = as_rows(spec, output)
    with np.errstate(all="ignore"):
        if spec.output.layout == "labelled":
            scores = rows[:, 4:5] * (rows[:, 5:6] == np.arange(spec.num_classes))
        else:
            scores = rows[:, 5:] * rows[:, 4:5] if spec.output.objectness else rows[:, 4:]
    return rows[:, :4], np.ascontiguousarray(np.fmin(np.fmax(scores, 0), 1))
