"""Chooses a file's family from the evidence, or says why it cannot. A wrong reading still gives plausible boxes."""

from __future__ import annotations

import logging

import numpy as np

from lookonce.errors import LookonceError
from lookonce.postprocess import Floats
from lookonce_export.foreign.evidence import ARITHMETIC_OPS, Evidence
from lookonce_export.foreign.families import FAMILIES, PIXELS, Family
from lookonce_export.foreign.original import other_head
from lookonce_export.foreign.reading import export_commands

log = logging.getLogger(__name__)

_MAX_RAW_BOX_VALUE = 12  # an offset in cells or a log of a size stays below this; a picture's pixels go beyond it
_SCORE_SLACK = 0.001


def recognise(name: str, evidence: Evidence, asked: Family | None = None) -> Family:
    """The one family that both fits the file and left its signature in it, or `asked` if that fits.

    Raises:
        LookonceError: Naming every possible reading, if there is not exactly one.
    """
    if not np.isfinite(evidence.output).all():
        raise LookonceError(f"{name} gives NaN or infinite values, so its weights are broken. Train it again.")
    if evidence.decoding_ops >= {"Sin", "Cos"}:
        raise other_head(name, "obb")
    possible = [family for family in FAMILIES if _misfit(family, evidence) is None]
    marked = [family for family in possible if family.is_marked(evidence)]
    if not possible:
        raise _unknown(name, evidence)
    if asked is None:
        if len(marked) == 1:
            return marked[0]
        raise LookonceError(
            f"{name} does not show which family it is, and a wrong reading would cost accuracy unnoticed. "
            f"Its output, {list(evidence.output.shape)}, can be read so:{_listed(marked or possible, evidence)}"
        )
    if asked not in possible:
        raise LookonceError(
            f"{name} cannot be {asked.name}: {_misfit(asked, evidence)}. It can be:{_listed(possible, evidence)}"
        )
    if len(marked) == 1 and marked != [asked]:
        log.warning("Reading %s as %s, as asked, but its graph looks like %s.", name, asked.name, marked[0].name)
    return asked


def _misfit(family: Family, evidence: Evidence) -> str | None:
    """What rules this family out, if anything does."""
    rows, ops = family.rows(evidence), evidence.decoding_ops
    boxes, values = rows.shape
    labelled = family.layout == "labelled"
    if values != 6 if labelled else values < 5 + family.objectness:
        return f"it gives {values} values a box"
    if not _are_scores(rows[:, 4:5] if labelled else rows[:, 4:]):
        return "the values after its boxes are not scores from 0 to 1"
    if labelled and not np.array_equal(rows[:, 5], np.abs(rows[:, 5].round())):
        return "its sixth values are not class numbers"
    is_top_k = "TopK" in ops or (evidence.metadata.end_to_end and values == 6 and not evidence.strides(boxes))
    if is_top_k and family.name != "end2end":
        return "it gives only its best boxes"
    if family.name == "end2end" and not is_top_k and evidence.strides(boxes) + evidence.strides(boxes, anchors=3):
        return "it gives every box of its grid"
    if not labelled and "ArgMax" in ops:
        return "it gives a class number for each box"
    names = evidence.metadata.class_names
    if names and family.num_classes(evidence) != len(names):
        return f"that would make {family.num_classes(evidence)} classes, and its metadata names {len(names)}"
    # A graph that scales its own input takes raw pixels, but only YOLOX's grid makes BGR at the top left likely.
    if evidence.own_preprocessing and not (family.pixels == "raw" and evidence.strides(boxes)):
        return "it scales its own input"
    return _box_misfit(family, evidence, rows[:, :4])


def _box_misfit(family: Family, evidence: Evidence, boxes: Floats) -> str | None:
    if family.box == "stride_exp":
        if not evidence.strides(len(boxes)):
            return f"its {len(boxes)} boxes are not one a cell at the usual strides"
        return "its boxes are decoded" if _are_pixels(boxes) and evidence.decoding_ops & ARITHMETIC_OPS else None
    if not _are_pixels(boxes):
        return "its boxes are not in pixels"
    return "its boxes are corners, not centres" if family.box == "cxcywh" and _are_corners(boxes) else None


def _are_scores(values: Floats) -> bool:
    return bool(values.min() >= -_SCORE_SLACK and values.max() <= 1 + _SCORE_SLACK)


def _are_pixels(boxes: Floats) -> bool:
    return bool(np.abs(boxes).max() > _MAX_RAW_BOX_VALUE)


def _are_corners(boxes: Floats) -> bool:
    """A second corner lies beyond the first and moves with it across the picture. A width does neither."""
    if (boxes[:, 2:] > boxes[:, :2]).all(axis=1).mean() < 0.8 or not boxes.std(axis=0).all():
        return False
    return bool(np.diagonal(np.corrcoef(boxes.T), 2).min() > 0.7)


def _listed(families: list[Family], evidence: Evidence) -> str:
    lines = []
    for family in families:
        count = family.num_classes(evidence)
        classes = "" if count is None else f"; {count} class{'es' * (count > 1)}"
        lines.append(f"\n  --family {family.name:<24}{family.title} ({PIXELS[family.pixels]}{classes})")
    return "".join(lines)


def _unknown(name: str, evidence: Evidence) -> LookonceError:
    """The error for a file that fits no family, with the likeliest cause."""
    by_column = evidence.output.shape[0] < evidence.output.shape[1]
    nearest = "yolov8" if by_column else "end2end" if "TopK" in evidence.decoding_ops else "yolov5"
    family = next(family for family in FAMILIES if family.name == nearest)
    rows = family.rows(evidence)
    cause = _misfit(family, evidence)
    if rows.shape[1] > 5 and not _are_scores(rows[:, 5 if nearest == "end2end" else 4 :]):
        if _are_scores(rows[:, 4]) and _are_pixels(rows[:, :4]):
            cause = "its boxes carry more than scores, as a pose, segmentation or oriented-box head's do"
        elif not _are_scores(rows[:, 4]):
            cause = "it holds a head's raw values, with no decoding or sigmoid"
    return LookonceError(
        f"{name} gives {list(evidence.output.shape)}, which fits no known detector: {cause}. "
        f"Export a detection model with its tool's own command:{export_commands()}"
    )
