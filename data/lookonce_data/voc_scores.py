"""Pascal VOC's matching at one IoU, and what follows from it: AP, precision-recall curves and the best F1."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookonce.detections import Detections
from lookonce.postprocess import box_iou
from lookonce_data.samples import Sample
from lookonce_data.scores import require_boxes

_INCLUSIVE = np.array([0, 0, 1, 1], np.float32)  # VOC counts both end pixels of a side


@dataclass(frozen=True, eq=False)
class Curve:
    """Precision and recall as the score threshold falls past each detection."""

    confidence: NDArray[np.float32]  # descending
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]

    @classmethod
    def of(cls, confidence: NDArray[np.float32], hit: NDArray[np.bool_], boxes: int) -> Curve:
        hits = np.cumsum(hit, dtype=np.float64)
        return cls(confidence, hits / np.arange(1, len(hit) + 1), hits / boxes)

    @property
    def envelope(self) -> NDArray[np.float64]:
        """The best precision at this recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def f1(self) -> NDArray[np.float64]:
        f1: NDArray[np.float64] = 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)
        return f1

    @property
    def ap_all_points(self) -> float:
        """VOC 2010 and later: the area under the envelope."""
        return float(np.sum(np.diff(self.recall, prepend=0) * self.envelope))

    @property
    def ap_11_points(self) -> float:
        """VOC 2007: the envelope's mean at recalls 0, 0.1, ... 1."""
        reached = np.searchsorted(self.recall, np.arange(11) / 10)
        return float(np.append(self.envelope, 0)[reached].mean())

    def at(self, score: float) -> tuple[float | None, float]:
        """(precision, recall) of the detections above `score`. With none, there is no precision."""
        kept = int(np.count_nonzero(self.confidence > np.float32(score)))
        return (float(self.precision[kept - 1]), float(self.recall[kept - 1])) if kept else (None, 0.0)


@dataclass(frozen=True)
class BestF1:
    """The threshold to deploy with, if a miss costs as much as a false alarm."""

    score: float
    f1: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class VocScores:
    """`per_class` has the classes with boxes, by id. `pooled` is one curve over every detection."""

    per_class: dict[int, Curve]
    pooled: Curve

    @property
    def map_11_points(self) -> float:
        return float(np.mean([curve.ap_11_points for curve in self.per_class.values()]))

    @property
    def map_all_points(self) -> float:
        return float(np.mean([curve.ap_all_points for curve in self.per_class.values()]))

    @property
    def best_f1(self) -> BestF1 | None:
        """None if nothing was found."""
        curve = self.pooled
        following = np.append(curve.confidence[1:], np.float32(0))
        f1 = np.where(curve.confidence > following, curve.f1, 0)  # no threshold parts equal scores
        if not f1.any():
            return None
        best = int(f1.argmax())
        # A detector keeps scores above its threshold, so give a short number between this score and the next.
        low, high = following[best], curve.confidence[best]
        if best == len(f1) - 1:
            low = high * np.float32(0.99)  # what lies further down was never seen
        rounded = (round((float(low) + float(high)) / 2, digits) for digits in range(2, 10))
        score = next((value for value in rounded if low <= np.float32(value) < high), float(low))
        return BestF1(score, float(f1[best]), float(curve.precision[best]), float(curve.recall[best]))


def score_voc(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    num_classes: int,
    iou: float = 0.5,
    labelled: Collection[int] | None = None,
) -> VocScores:
    """Match as VOC's kit does: a detection claims the box of its class that it overlaps most, by `iou` or more.

    A second claim is a false alarm. One on a difficult object, or inside a crowd, does not count.

    Args:
        labelled: The classes that the dataset labels, if not all. Detections of others do not count.
    """
    boxes = require_boxes(samples, num_classes)
    outcome = np.concatenate([_match(sample, found, iou) for sample, found in zip(samples, detections, strict=True)])
    confidence = np.concatenate([found.confidence for found in detections])
    # The narrowest type saves memory, and NumPy sorts it in linear time.
    class_id = np.concatenate([found.class_id.astype(np.min_scalar_type(num_classes)) for found in detections])
    counts = outcome >= 0
    if labelled is not None:
        counts &= np.isin(np.arange(num_classes), list(labelled))[class_id]
    order = np.flatnonzero(counts)[np.argsort(-confidence[counts], kind="stable")]
    confidence, class_id, hit = confidence[order], class_id[order], outcome[order] == 1

    ends = np.cumsum(np.bincount(class_id, minlength=num_classes))
    by_class = np.split(np.argsort(class_id, kind="stable"), ends[:-1])
    return VocScores(
        {c: Curve.of(confidence[rows], hit[rows], int(boxes[c])) for c, rows in enumerate(by_class) if boxes[c]},
        Curve.of(confidence, hit, int(boxes.sum())),
    )


def voc_iou(sample: Sample, found: Detections) -> NDArray[np.float32]:
    """(detections, boxes) overlaps. For a crowd, the share of the detection that is inside it."""
    ours, theirs = found.xyxy + _INCLUSIVE, sample.xyxy + _INCLUSIVE
    overlap = box_iou(ours, theirs)
    if sample.crowd.any():
        crowds = theirs[sample.crowd]
        sides = np.minimum(ours[:, None, 2:], crowds[:, 2:]) - np.maximum(ours[:, None, :2], crowds[:, :2])
        overlap[:, sample.crowd] = sides.clip(0).prod(axis=2) / (ours[:, 2:] - ours[:, :2]).prod(axis=1)[:, None]
    return overlap


def _match(sample: Sample, found: Detections, iou: float) -> NDArray[np.int8]:
    """For each detection: 1 for a hit, 0 for a false alarm, -1 if it does not count."""
    outcome = np.zeros(len(found), np.int8)
    if not len(found) or not len(sample.xyxy):
        return outcome
    overlap = np.where(found.class_id[:, None] == sample.class_id, voc_iou(sample, found), 0)
    if sample.crowd.any():
        outcome[(overlap[:, sample.crowd] >= iou).any(axis=1)] = -1
        overlap[:, sample.crowd] = 0
    rows = np.flatnonzero(overlap.max(axis=1) >= iou)
    rows = rows[np.argsort(-found.confidence[rows], kind="stable")]
    claimed = overlap[rows].argmax(axis=1)
    outcome[rows[np.unique(claimed, return_index=True)[1]]] = 1
    outcome[rows[sample.difficult[claimed]]] = -1
    return outcome
