"""What each object was taken for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lookonce.detections import Detections
from lookonce_data.samples import Sample
from lookonce_data.voc_scores import voc_iou

BACKGROUND = -1

Confusion = Counter[tuple[int, int]]
"""(true class, detected class) → count. Either is `BACKGROUND` for a box without a partner."""


def count_confusion(
    samples: Sequence[Sample], detections: Sequence[Detections], score: float, iou: float = 0.5
) -> Confusion:
    """Pair boxes with the detections above `score`, one to one: right classes first, then by overlap."""
    counts: Confusion = Counter()
    for sample, everything in zip(samples, detections, strict=True):
        found = everything[everything.confidence > np.float32(score)]
        overlap = voc_iou(sample, found)
        same_class = found.class_id[:, None] == sample.class_id
        counted = sample.counted
        excused = ((overlap >= iou) & same_class & ~counted).any(axis=1)
        rows, columns = np.nonzero((overlap >= iou) & counted & (same_class | ~excused[:, None]))
        order = np.argsort(-(overlap[rows, columns] + same_class[rows, columns]), kind="stable")

        free_found = dict(enumerate(found.class_id.tolist()))
        free_true = {int(column): int(sample.class_id[column]) for column in np.flatnonzero(counted)}
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if row in free_found and column in free_true:
                counts[free_true.pop(column), free_found.pop(row)] += 1
        counts.update((class_id, BACKGROUND) for class_id in free_true.values())
        counts.update((BACKGROUND, class_id) for row, class_id in free_found.items() if not excused[row])
    return counts
