"""Paired bootstrap intervals: both graphs are scored on the same resampled pictures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.detections import Detections
from lookonce_data import Sample
from lookonce_data.scores import coco_evaluator

RESAMPLES = 400

Repeats = NDArray[np.float32]
"""(resamples, pictures): how many times each picture is counted."""


def resample(stretches: Sequence[Hashable]) -> Repeats:
    """Draw whole stretches with replacement, given each picture's. Near copies are no new evidence."""
    number = {stretch: index for index, stretch in enumerate(dict.fromkeys(stretches))}
    draws = np.random.default_rng(0).multinomial(len(number), np.full(len(number), 1 / len(number)), RESAMPLES)
    return draws[:, [number[stretch] for stretch in stretches]].astype(np.float32)


def interval(drops: NDArray[Any]) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.percentile(drops, (2.5, 97.5))
    return float(low), float(high)


def resampled_map(
    samples: Sequence[Sample], detections: Sequence[Detections], class_names: Sequence[str], repeats: Repeats
) -> NDArray[np.float64]:
    """COCO's mAP50-95 for each row of `repeats`. The boxes are matched once, by the evaluator that `eval` uses."""
    evaluator = coco_evaluator(samples, detections, class_names)
    # All sizes together: turning each size's matches into Python objects would be slow.
    evaluator.params.area_rng = evaluator.params.area_rng[:1]
    evaluator.evaluate()
    by_class = defaultdict(list)
    for match in evaluator.eval_imgs:
        if match:
            by_class[match["category_id"]].append(match)
    total, classes = np.zeros((2, len(repeats)))
    for matches in by_class.values():
        objects = sum(repeats[:, match["image_id"]] * np.logical_not(match["gtIgnore"]).sum() for match in matches)
        classes += objects > 0
        if found := [match for match in matches if len(match["dtScores"])]:
            total += _average_precision(found, repeats, np.maximum(objects, 1))
    result: NDArray[np.float64] = total / classes.clip(1)
    return result


def _average_precision(matches: Sequence[dict[str, Any]], repeats: Repeats, objects: NDArray[Any]) -> NDArray[Any]:
    order = np.argsort(-np.concatenate([match["dtScores"] for match in matches]), kind="stable")
    picture = np.concatenate([np.full(len(match["dtScores"]), match["image_id"]) for match in matches])[order]
    matched, ignored = (
        np.concatenate([np.array(match[key], bool) for match in matches], axis=1)[:, order]  # (IoUs, detections)
        for key in ("dtMatched", "dtIgnore")
    )
    counts = repeats.T[picture]  # (detections, resamples)
    seen = counts.cumsum(axis=0)
    total = np.zeros(len(repeats))
    for is_matched, is_ignored in zip(matched, ignored, strict=True):
        rows = np.flatnonzero(is_matched | is_ignored)
        if len(rows):
            hits = (counts[rows] * ~is_ignored[rows, None]).cumsum(axis=0, dtype=np.float64)
            judged = seen[rows] - (counts[rows] * is_ignored[rows, None]).cumsum(axis=0)
            envelope = np.maximum.accumulate((hits / judged.clip(1))[::-1], axis=0)[::-1]
            # COCO reads the envelope at 101 recalls: count how many of them each hit is the first to reach.
            reached = np.searchsorted(np.linspace(0, 1, 101), hits / objects, side="right")
            total += (envelope * np.diff(reached, axis=0, prepend=0)).sum(axis=0) / 101
    average: NDArray[Any] = total / len(matched)
    return average
