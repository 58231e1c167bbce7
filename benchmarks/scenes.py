"""Made-up network outputs, from an empty road to every score above the threshold."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from lookonce.spec import InputSpec, ModelSpec, OutputSpec

FRAME_SIZES = {"1080p": (1080, 1920), "720p": (720, 1280), "4K": (2160, 3840)}  # the targets' size comes first
OBJECTS = {"sparse": 6, "crowded": 200, "overflowing": 200}


def spec_of(output: OutputSpec, classes: int, size: tuple[int, int] = (640, 640)) -> ModelSpec:
    return ModelSpec(InputSpec(*size), output, tuple(map(str, range(classes))))


COCO_NANO = spec_of(OutputSpec("columns", 8400), 80)
YOLOV1 = spec_of(OutputSpec("cells", 98, "cell_sqrt", objectness=True, grid=7), 20, (448, 448))


def scene(spec: ModelSpec, kind: str, seed: int = 0) -> NDArray[np.float32]:
    """One picture's output: about ten overlapping, confident boxes an object, over faint background scores."""
    rng, head = np.random.default_rng(seed), spec.output
    count, classes, objects = head.num_boxes, spec.num_classes, OBJECTS[kind]
    if head.layout == "cells":
        cells = rng.normal(0.15, 0.2, spec.output_shape) + {"sparse": 0, "crowded": 0.15, "overflowing": 0.8}[kind]
        return cells.astype(np.float32)

    owner = rng.integers(0, objects, count)
    boxes = np.hstack([rng.uniform(0, 1, (objects, 2)), rng.uniform(0.03, 0.3, (objects, 2))])[owner]
    boxes = (boxes + rng.normal(0, 0.08, (count, 4)) * boxes[:, [2, 3, 2, 3]]) * spec.input.width
    if head.box == "xyxy":
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    elif head.box == "stride_exp":
        boxes = rng.normal((0.5, 0.5, 1.5, 1.5), 0.4, (count, 4))

    # About 3% of the background passes 0.001, as in a trained network's output.
    scores = np.exp(rng.normal(-10.7, 2, (count, classes))).clip(max=0.2)
    if kind == "overflowing":
        scores = rng.uniform(0.3, 0.6, (count, classes))
    hits = rng.permutation(count)[: 10 * objects]
    scores[hits, owner[hits] % classes] = rng.uniform(0.3, 0.95, len(hits))

    if head.layout == "labelled":
        scores = np.column_stack([scores.max(axis=1), scores.argmax(axis=1)])
    elif head.objectness:
        scores = np.column_stack([rng.uniform(0, 1, count) ** 0.3, scores])
    rows = np.hstack([boxes, scores]).astype(np.float32)
    return np.ascontiguousarray(rows.T if head.layout == "columns" else rows)
