"""The HTML report: one file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element, tostring

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce.detections import Detections
from lookonce.postprocess import box_iou
from lookonce_export.int8.judge import SURE_SCORE, Evidence
from lookonce_export.int8.markup import Axis, Chart, log_axis, table, tag
from lookonce_export.int8.report import MEASURE_NAMES, Report
from lookonce_export.int8.spool import Picture, Spool

_SHOWN_PICTURES = 6
_PICTURE_SIDE = 440
_SAME_BOX_IOU = 0.7
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --fp: #e08a00; --int8: #1f8fe5; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 920px; margin: 2em auto; padding: 0 1em }
h1, td:first-child, figcaption { overflow-wrap: anywhere }
h2 { margin: 2em 0 .3em; font-size: 1.2em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
td, th { padding: .2em .8em; border-bottom: 1px solid var(--rule); text-align: right }
td:first-child, th:first-child { text-align: left; padding-left: 0 }
.verdict { padding: .6em 1em; border-left: 5px solid #c90; background: #8881 }
.verdict.True { border-color: #2a4 } .verdict.False { border-color: #d33 }
svg { width: 100%; max-height: 440px } .chart text { fill: currentColor; font-size: 13px }
.grid { stroke: var(--rule) } .budget { stroke: #d33; stroke-dasharray: 6 4 }
polyline { fill: none; stroke: var(--int8) }
.fp { fill: var(--fp); stroke: var(--fp) } .int8 { fill: var(--int8); stroke: var(--int8) }
.chart rect { stroke: none }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: 0 8px; margin: 1.2em 0 }
.pair figcaption { grid-column: span 2 }
.pair rect { fill: transparent; stroke-width: 1.2 } .pair .changed rect { stroke-width: 3 }
.pair text { fill: #fff; stroke: #000; stroke-width: 3; paint-order: stroke; font-size: 12px }
"""


def render_page(report: Report, spool: Spool) -> bytes:
    title = f"INT8 calibration of {report.bundle.path.resolve().name}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", _STYLE),
    )
    body = tag(
        "body",
        tag("h1", title),
        tag("p", report.verdict, class_=f"verdict {report.within_budget}"),
        table((), report.facts()),
        tag(
            "p",
            "Losses are in points of mAP50-95, on pictures that set no scale. Agreement needs no labels: it is the "
            "loss to expect if each of the float model's detections is real with the probability that its score gives.",
        ),
    )
    sure = min(SURE_SCORE, report.bundle.spec.score)
    if report.evidence:
        body.extend([*_accuracy(report.evidence), *_confidence(report.evidence, sure)])
    body.extend([*_sensitivity(report), *_trade_off(report)])
    if report.evidence:
        body.extend(_changed_pictures(report.evidence, spool, report.bundle.spec.score))
    text = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!doctype html>\n{text}\n".encode(errors="replace")


def _accuracy(evidence: Evidence) -> Iterator[Element]:
    def change(before: float, after: float) -> tuple[str, str, str]:
        return f"{100 * before:.1f}", f"{100 * after:.1f}", f"{100 * (before - after):.2f}"

    if evidence.scores:
        was, now = evidence.scores
        yield tag("h2", "mAP50-95 by object size")
        sizes = [(size, *change(old, now.by_size[size] or 0)) for size, old in was.by_size.items() if old is not None]
        yield table(("Size", "FP32", "INT8", "Loss"), sizes)
        yield tag("h2", "mAP50-95 by class")
        classes = [
            (name, str(old.boxes), *change(old.map50_95, now.per_class[name].map50_95))
            for name, old in sorted(was.per_class.items(), key=lambda item: -item[1].boxes)
        ]
        header = ("Class", "Boxes", "FP32", "INT8", "Loss")
        yield table(header, classes[:15])
        if rest := classes[15:]:
            yield tag("details", tag("summary", f"{len(rest)} more, with fewer boxes"), table(header, rest))
    elif evidence.by_class:
        yield tag("h2", "Agreement by class")
        yield table(("Class", "Loss"), [(name, f"{drop:.2f}") for name, drop in evidence.by_class.items()])
    if evidence.by_source:
        yield tag("h2", "By source")
        rows = [(name, MEASURE_NAMES[measure], f"{drop:.2f}") for name, (measure, drop) in evidence.by_source.items()]
        yield table(("Source", "Measure", "Loss"), rows)


def _confidence(evidence: Evidence, sure: float) -> Iterator[Element]:
    shifts = (evidence.pairs.after - evidence.pairs.before)[evidence.pairs.before > sure]
    if not len(shifts):
        return
    reach = max(float(np.percentile(np.abs(shifts), 99)), 0.01)
    counts, edges = np.histogram(shifts.clip(-reach, reach), 41, (-reach, reach))
    chart = Chart(Axis("INT8 score − FP32 score", -reach, reach), Axis("Detections", 0, max(8, int(counts.max()))))
    for count, (start, end) in zip(counts.tolist(), pairwise(edges.tolist()), strict=True):
        if count:
            chart.bar(start, end, count, "int8", f"{start:+.3f} to {end:+.3f}: {count}")
    yield tag("h2", "Shift in confidence")
    yield tag(
        "p",
        f"Of {len(shifts):,} FP32 detections that score above {sure:g}, the mean shift is {shifts.mean():+.4f}, "
        f"and 95% move by less than {np.percentile(np.abs(shifts), 95):.3f}. The end bars hold all that lie beyond.",
    )
    yield chart.element


def _sensitivity(report: Report) -> Iterator[Element]:
    units, floats = report.sensitivities, set(report.float_layers)
    up = log_axis("Loss in agreement", [unit.drop for unit in units], 0.001)
    chart = Chart(Axis("Layers, from input to output", 0, max(len(units), 8)), up)
    for index, unit in enumerate(units):
        style = "fp" if unit.layers[0] in floats else "int8"
        chart.bar(index, index + 1, unit.drop, style, f"{', '.join(unit.layers)}: {unit.drop:.3f}")
    yield tag("h2", "Layer sensitivity")
    yield tag("p", "The loss with one layer alone in INT8. Orange layers stay in float; blue ones are INT8.")
    yield chart.element
    kept = sorted((unit for unit in units if unit.layers[0] in floats), key=lambda unit: -unit.drop)
    if rows := [(", ".join(unit.layers), f"{unit.drop:.3f}", f"{unit.mac_share:.2%}") for unit in kept]:
        yield tag("details", tag("summary", "The layers in float"), table(("Layer", "Loss", "Multiply-adds"), rows))


def _trade_off(report: Report) -> Iterator[Element]:
    points = [(100 * point.int8_mac_share, point.drop) for point in report.curve]
    up = log_axis("Loss in agreement", [report.max_drop, *(drop for _, drop in points)], 0.01)
    chart = Chart(Axis("Multiply-adds in INT8, %", min(share for share, _ in points) - 1, 100), up)
    chart.level(report.max_drop, "budget")
    chart.line(points)
    for share, drop in points:
        chart.dot(share, drop, 3, "int8", f"{share:.1f}%: {drop:.2f}")
    chart.dot(100 * report.int8_mac_share, report.chosen.drop, 6, "fp", "The graph that was judged")
    yield tag("h2", "Trade-off")
    yield tag("p", "The graphs that the search tried. The dashed line is the budget, and the orange one was judged.")
    yield chart.element


def _changed_pictures(evidence: Evidence, spool: Spool, score: float) -> Iterator[Element]:
    shown = [
        (picture, before[before.confidence > score], after[after.confidence > score])
        for picture, before, after in zip(evidence.pictures, evidence.before, evidence.after, strict=True)
    ]
    changes = np.array([_change(before, after).sum() + _change(after, before).sum() for _, before, after in shown])
    yield tag("h2", "The pictures that changed most")
    yield tag(
        "p",
        f"Boxes that score above {score:g}: FP32 on the left, INT8 on the right. A thick one has no match on the other "
        "side. Rest the pointer on a box for its class and score.",
    )
    for index in np.argsort(-changes, kind="stable")[:_SHOWN_PICTURES]:
        picture, before, after = shown[index]
        caption = f"{picture.origin.source}: {picture.origin.name} ({len(before)} boxes, then {len(after)})"
        views = _view(picture, spool, before, after, "fp"), _view(picture, spool, after, before, "int8")
        yield tag("figure", *views, tag("figcaption", caption), class_="pair")


def _best_iou(found: Detections, others: Detections) -> NDArray[np.float32]:
    with np.errstate(invalid="ignore"):
        overlap = np.nan_to_num(box_iou(found.xyxy, others.xyxy)) * (found.class_id[:, None] == others.class_id)
    best: NDArray[np.float32] = overlap.max(axis=1, initial=0)
    return best


def _change(found: Detections, others: Detections) -> NDArray[np.float32]:
    return found.confidence * (1 - _best_iou(found, others))


def _view(picture: Picture, spool: Spool, found: Detections, others: Detections, style: str) -> Element:
    """The picture as the network saw it, in the frame's own proportions, under its boxes."""
    at = picture.at
    planes = spool.levels(picture)[:, at.top : at.top + at.height, at.left : at.left + at.width]
    bgr = cv2.merge(list(planes if spool.spec.channels == "bgr" else planes[::-1]))
    zoom = _PICTURE_SIDE / max(at.frame_height, at.frame_width)
    width, height = max(1, round(at.frame_width * zoom)), max(1, round(at.frame_height * zoom))
    jpeg = cv2.imencode(".jpg", cv2.resize(bgr, (width, height)), (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes()
    image = tag("image", href=f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}", width=width, height=height)
    view = tag("svg", image, viewBox=f"0 0 {width} {height}")
    rows = zip((found.xyxy * zoom).tolist(), found.confidence, found.class_id, _best_iou(found, others), strict=True)
    for (left, top, right, bottom), confidence, class_id, overlap in rows:
        label = f"{found.class_names[class_id]} {confidence:.2f}"
        box = tag("rect", tag("title", label), x=left, y=top, width=right - left, height=bottom - top, class_=style)
        if overlap < _SAME_BOX_IOU:
            box = tag("g", box, tag("text", label, x=left + 3, y=top + 13), class_="changed")
        view.append(box)
    return view
