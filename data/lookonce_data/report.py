"""Everything that `lookonce eval` says of an evaluation."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lookonce_data.confusion import BACKGROUND, Confusion, count_confusion
from lookonce_data.evaluation import Evaluation
from lookonce_data.scores import to_xywh, unique_names
from lookonce_data.voc_scores import BestF1, VocScores, score_voc


@dataclass(frozen=True, eq=False)
class Report:
    """An evaluation with its VOC figures, and its errors at the threshold with the best F1."""

    evaluation: Evaluation
    voc: VocScores
    best_f1: BestF1 | None
    confusion: Confusion

    @classmethod
    def of(cls, evaluation: Evaluation) -> Report:
        samples, detections, labelled = evaluation.samples, evaluation.detections, evaluation.category_ids
        voc = score_voc(samples, detections, len(evaluation.class_names), labelled=labelled)
        best = voc.best_f1
        confusion = count_confusion(samples, detections, best.score if best else 1)
        # Finding something that the dataset does not label is no false alarm.
        known = {pair: count for pair, count in confusion.items() if pair[0] != BACKGROUND or pair[1] in labelled}
        return cls(evaluation, voc, best, Counter(known))

    @property
    def names(self) -> dict[int, str]:
        """The model's classes by id, each name once."""
        return dict(enumerate(unique_names(self.evaluation.class_names)))

    def to_json(self) -> dict[str, Any]:
        """Figures are fractions. In `confusion`, a null class is the background."""
        scores, names = self.evaluation.scores, self.names
        per_class = {}
        for class_id, curve in self.voc.per_class.items():
            precision, recall = curve.at(self.best_f1.score if self.best_f1 else 1)
            per_class[names[class_id]] = {
                **asdict(scores.per_class[names[class_id]]),
                "voc_ap_11_points": curve.ap_11_points,
                "voc_ap_all_points": curve.ap_all_points,
                "precision": precision,
                "recall": recall,
            }
        return {
            "split": self.evaluation.split,
            "images": self.evaluation.images,
            "boxes": sum(row.boxes for row in scores.per_class.values()),
            "map50": scores.map50,
            "map75": scores.map75,
            "map50_95": scores.map50_95,
            "recall50_95": scores.recall50_95,
            "map50_95_by_size": dict(scores.by_size),
            "voc_map_11_points": self.voc.map_11_points,
            "voc_map_all_points": self.voc.map_all_points,
            "best_f1": asdict(self.best_f1) if self.best_f1 else None,
            "per_class": per_class,
            "confusion": [
                {"true": names.get(true), "detected": names.get(detected), "count": count}
                for (true, detected), count in self.confusion.most_common()
            ],
        }


def coco_predictions(evaluation: Evaluation) -> Iterator[bytes]:
    """The detections of the dataset's classes as the pieces of a COCO results file, in the dataset's own ids.

    Other formats' pictures have no ids, so they are numbered from 1 and each row also has its `file_name`.
    So has each row where splits that are scored together repeat an id.
    """
    ids, separator = evaluation.category_ids, b""
    repeats = len({sample.image_id for sample in evaluation.samples}) < len(evaluation.samples)
    yield b"["
    for position, (sample, found) in enumerate(zip(evaluation.samples, evaluation.detections, strict=True), 1):
        picture: dict[str, Any] = {"image_id": position if sample.image_id is None else sample.image_id}
        if sample.image_id is None or repeats:
            picture["file_name"] = sample.path.name
        boxes, scores = to_xywh(found.xyxy).round(6).tolist(), found.confidence.astype(np.float64).round(10).tolist()
        rows = [
            {**picture, "category_id": ids[class_id], "bbox": bbox, "score": score}
            for class_id, bbox, score in zip(found.class_id.tolist(), boxes, scores, strict=True)
            if class_id in ids
        ]
        if rows:
            yield separator + json.dumps(rows, separators=(",", ":"))[1:-1].encode()
            separator = b",\n"
    yield b"]\n"
