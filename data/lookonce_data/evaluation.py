"""Scoring a detector on a dataset, through the path that is deployed."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from lookonce.detections import Detections
from lookonce.detector import Detector
from lookonce.frames import Pixels
from lookonce.pictures import read_picture
from lookonce.progress import Progress, silent
from lookonce_data.classes import match_classes
from lookonce_data.dataset import Dataset
from lookonce_data.samples import Sample
from lookonce_data.scores import MAX_DETECTIONS, Scores, require_boxes, score_detections
from lookonce_data.splits import evaluation_split

log = logging.getLogger(__name__)

EVAL_SETTINGS: Mapping[str, Any] = {"score": 0.001, "iou": 0.65, "max_detections": 300, "multi_label": True}
"""The `Detector` settings that mAP is usually quoted at: `Detector(bundle, **EVAL_SETTINGS)`."""

_DECODERS = 4


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A detector's results on one split. Class ids, the samples' too, are the model's."""

    split: str
    class_names: tuple[str, ...]
    samples: Sequence[Sample]
    detections: Sequence[Detections]
    scores: Scores
    category_ids: Mapping[int, int | str]  # the model's class → the dataset's own id for it

    @property
    def images(self) -> int:
        return len(self.samples)

    @property
    def map50(self) -> float:
        return self.scores.map50

    @property
    def map50_95(self) -> float:
        return self.scores.map50_95


def evaluate(
    detector: Detector,
    dataset: Dataset,
    split: str | None = None,
    progress: Progress = silent,
    *,
    class_map: Mapping[str, str | None] | None = None,
) -> Evaluation:
    """Run `detector`, with the thresholds that it has (see `EVAL_SETTINGS`), on a split, and score it.

    Args:
        split: By default, as `evaluation_split` chooses.
        class_map: Dataset name → model name, or None to leave a class out, where names differ.
    """
    marks = detector.bundle.origin.get("trained_on")
    chosen = evaluation_split(dataset, split, list(map(str, marks)) if isinstance(marks, list) else ())
    model_id = match_classes(chosen.samples, dataset.class_names, detector.class_names, class_map)
    samples = [sample.with_classes(model_id) for sample in chosen.samples]
    require_boxes(samples, len(detector.class_names))
    _warn_if_crowded(samples)
    detections = detect_samples(detector, samples, progress)
    own_ids = dataset.category_ids or range(len(model_id))
    return Evaluation(
        chosen.name,
        detector.class_names,
        samples,
        detections,
        score_detections(samples, detections, detector.class_names),
        {int(model): own for model, own in zip(model_id, own_ids, strict=True) if model >= 0},
    )


def detect_samples(detector: Detector, samples: Sequence[Sample], progress: Progress = silent) -> list[Detections]:
    """The detections in each sample's picture."""
    detections: list[Detections] = []
    frames = _read_ahead(samples)
    if detector.batch_size == 1:
        results: Iterator[Detections] = detector.stream(frames)
    else:
        batches = iter(lambda: list(islice(frames, detector.batch_size)), [])
        results = (found for batch in batches for found in detector.batch(batch))
    for found in results:
        detections.append(found)
        progress("Detecting", len(detections), len(samples))
    return detections


def _warn_if_crowded(samples: Sequence[Sample]) -> None:
    """In crowded pictures, a limit on boxes holds the score down however good the model is."""
    objects = [sample.class_id[sample.counted] for sample in samples]
    if over := sum(len(ids) > MAX_DETECTIONS and np.bincount(ids).max() > MAX_DETECTIONS for ids in objects):
        log.warning(
            "%d of the pictures have over %d objects of one class, which is all that COCO's mAP can credit. VOC's AP "
            "counts every box that `lookonce eval --max-detections` lets through.",
            over,
            MAX_DETECTIONS,
        )


def _read_ahead(samples: Sequence[Sample]) -> Iterator[Pixels]:
    """Decoding a JPEG takes longer than a GPU takes over it, so a few are decoded at once."""
    with ThreadPoolExecutor(_DECODERS) as pool:
        waiting: deque[Future[Pixels]] = deque()
        for sample in samples:
            waiting.append(pool.submit(read_picture, sample.path))
            if len(waiting) > _DECODERS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
