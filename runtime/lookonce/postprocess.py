"""From the network's output to boxes: the reference for `cuda/decode.cu` and `cuda/nms.cu`, and the CPU path.

All arithmetic is float32 in the kernels' order, so both paths round alike.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.detections import Detections
from lookonce.preprocess import Placement
from lookonce.selection import MAX_CANDIDATES, Selection
from lookonce.spec import ModelSpec

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

_NMS_STEP = 96  # boxes whose IoUs are taken at once: larger steps waste work on boxes that go anyway


def postprocess(spec: ModelSpec, output: NDArray[Any], at: Placement, selection: Selection) -> Detections:
    """Threshold, decode and NMS one picture's output, of shape `spec.output_shape`."""
    with np.errstate(all="ignore"):  # NaN and infinity are expected, and never yield a box
        rows = as_rows(spec, output)
        box_id, scores, only_class = _candidates(spec, rows, selection)
        raw = rows[box_id, :4]
        xyxy = decode_boxes(spec, raw, box_id)
        scores[~(np.isfinite(raw) & np.isfinite(xyxy)).all(axis=1)] = 0
        row, column = np.divmod(_best_first(scores.ravel()), scores.shape[1])
        class_id = column if only_class is None else only_class[row]
        kept = np.arange(min(len(row), selection.max_detections))
        if spec.output.nms:
            groups = np.zeros_like(row) if selection.agnostic else class_id
            kept = nms(xyxy.take(row, axis=0), groups, selection.iou, selection.max_detections)
        row, column, class_id = row[kept], column[kept], class_id[kept]
        return Detections(at.to_frame(xyxy[row]), scores[row, column], class_id, spec.class_names)


def as_rows(spec: ModelSpec, output: NDArray[Any]) -> Floats:
    """One picture's output as a row a box: 4 box values, then objectness and class scores, or score and class."""
    values = output.astype(np.float32, copy=False)
    if spec.output.layout == "columns":
        return values.T
    if spec.output.layout == "cells":
        per_cell = spec.output.boxes_per_cell
        cells = values.reshape(spec.output.grid**2, -1)
        boxes, classes = cells[:, : 5 * per_cell], cells[:, 5 * per_cell :]
        rows = np.hstack([boxes.reshape(-1, 5), classes.repeat(per_cell, axis=0)])
        # The outputs are linear: unclamped, two negative factors would make a positive score.
        rows[:, 4:] = np.where(np.isfinite(rows[:, 4:]), rows[:, 4:].clip(0, 1), np.nan)
        return rows
    return values


def decode_boxes(spec: ModelSpec, raw: Floats, box_id: Indices) -> Floats:
    """(K, 4) xyxy in the input's pixels, from the (K, 4) raw values of the boxes numbered `box_id`."""
    output = spec.output
    if output.box == "xyxy":
        return raw
    centre, size = raw[:, :2], raw[:, 2:]
    if output.box == "stride_exp":
        first_ids = np.cumsum([0] + [rows * columns for rows, columns in spec.grids])
        level = np.searchsorted(first_ids, box_id, side="right") - 1
        stride = np.array(output.strides, np.float32)[level, None]
        centre = (centre + _cell_xy(box_id - first_ids[level], np.array(spec.grids)[level, 1])) * stride
        size = np.exp(size) * stride
    elif output.box == "cell_sqrt":
        extent = np.array((spec.input.width, spec.input.height), np.float32)
        centre = (centre + _cell_xy(box_id // output.boxes_per_cell, output.grid)) * (extent / output.grid)
        size = size * size * extent
    half = size * np.float32(0.5)
    return np.concatenate([centre - half, centre + half], axis=1)


def box_iou(a: Floats, b: Floats) -> Floats:
    """(len(a), len(b)) IoUs of xyxy boxes: 0 where they do not overlap, NaN for two empty boxes."""
    ax1, ay1, ax2, ay2 = a.T[:, :, None]
    bx1, by1, bx2, by2 = np.ascontiguousarray(b.T)
    zero = np.float32(0)
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), zero)
    height = np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), zero)
    shared = width * height
    iou: Floats = shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)
    return iou


def nms(xyxy: Floats, groups: Indices, iou: float, limit: int) -> Indices:
    """Exact greedy NMS on boxes that are sorted best first: the positions of the first `limit` kept.

    A box goes if its IoU with an earlier *kept* box of its group is strictly above `iou`.
    """

    def overlaps(a: Any, b: Any) -> NDArray[np.bool_]:
        above: NDArray[np.bool_] = box_iou(xyxy[a], xyxy[b]) > np.float32(iou)
        above &= groups[a][:, None] == groups[b]
        return above

    kept: list[int] = []
    for start in range(0, len(xyxy), _NMS_STEP):
        step = np.arange(start, min(start + _NMS_STEP, len(xyxy)))
        if kept:
            step = step[~overlaps(np.array(kept), step).any(axis=0)]
        # Each row of the step's own overlaps becomes the bits of one integer, so the greedy pass calls no NumPy.
        rows = np.packbits(overlaps(step, step), axis=1, bitorder="little")
        alive = (1 << len(step)) - 1
        while alive and len(kept) < limit:
            first = (alive & -alive).bit_length() - 1
            kept.append(int(step[first]))
            alive &= ~(int.from_bytes(rows[first].tobytes(), "little") | 1 << first)
        if len(kept) == limit:
            break
    return np.array(kept, np.int64)


def _candidates(spec: ModelSpec, rows: Floats, selection: Selection) -> tuple[Indices, Floats, Indices | None]:
    """The K boxes that may count, and their scores: 0 for one that is not finite and above its threshold.

    With `multi_label` the scores are (K, classes). Otherwise they are (K, 1), and each box's class comes third.
    """
    lowest = selection.thresholds.min()
    if spec.output.layout == "labelled":
        score, label = rows[:, 4], rows[:, 5]
        box_id = np.flatnonzero((score > lowest) & (score < np.inf) & (label >= 0) & (label < spec.num_classes))
        class_id, score = label[box_id].astype(np.int64), score[box_id]
    else:
        if spec.output.objectness:
            # Class scores are at most 1, so most boxes are ruled out by their objectness alone.
            box_id = np.flatnonzero(rows[:, 4] > lowest)
            scores = rows[box_id, 5:] * rows[box_id, 4:5]
        else:
            box_id = np.flatnonzero(np.fmax.reduce(rows[:, 4:], axis=1) > lowest)
            scores = rows[box_id, 4:]
        scores[~np.isfinite(scores)] = 0
        if selection.multi_label:
            scores *= scores > selection.thresholds
            return box_id, scores, None
        class_id = scores.argmax(axis=1)
        score = scores[np.arange(len(scores)), class_id]
    score *= score > selection.thresholds[class_id]
    return box_id, score[:, None], class_id


def _best_first(score: Floats) -> Indices:
    """Positions of the MAX_CANDIDATES highest scores above 0, descending; of equal scores, the earlier first."""
    positions = np.flatnonzero(score > 0)
    if len(positions) > MAX_CANDIDATES:  # as from a network early in its training
        values = score[positions]
        positions = positions[values >= np.partition(values, -MAX_CANDIDATES)[-MAX_CANDIDATES]]
    # A positive float's bits sort as it does. One key of both is several times quicker than a stable sort.
    keys = -(score[positions].view(np.int32).astype(np.int64) << 32) + positions
    best: Indices = np.sort(keys)[:MAX_CANDIDATES] & 0xFFFFFFFF
    return best


def _cell_xy(cell: Indices, columns: Indices | int) -> Floats:
    return np.stack([cell % columns, cell // columns], axis=1).astype(np.float32)
