"""A report's curves and confusion matrix, as PNG files. This module needs matplotlib."""

from __future__ import annotations

import warnings
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from lookonce_data.confusion import BACKGROUND
from lookonce_data.report import Report

_NAMED_CURVES = 10  # one for each colour
_MATRIX_CLASSES = 24
_CURVE_POINTS = 1000


def save_plots(report: Report, folder: Path) -> None:
    """Write precision_recall.png, f1.png and confusion.png."""
    # A class may be named `$5`, or in a script that the font lacks.
    with matplotlib.rc_context({"text.parse_math": False, "savefig.dpi": 130}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _precision_recall(report).savefig(folder / "precision_recall.png")
        _f1(report).savefig(folder / "f1.png")
        _confusion(report).savefig(folder / "confusion.png")


def _commonest(report: Report, limit: int) -> list[int]:
    rows, names = report.evaluation.scores.per_class, report.names
    return sorted(report.voc.per_class, key=lambda class_id: -rows[names[class_id]].boxes)[:limit]


def _short(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "…"


def _precision_recall(report: Report) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes, names = figure.subplots(), report.names
    recalls = np.linspace(0, 1, _CURVE_POINTS)
    precisions = {
        class_id: np.append(curve.envelope, 0)[np.searchsorted(curve.recall, recalls)]
        for class_id, curve in report.voc.per_class.items()
    }
    named = _commonest(report, _NAMED_CURVES)
    lines = [axes.plot(recalls, precisions[class_id], linewidth=1.2)[0] for class_id in named]
    labels = [f"{_short(names[c])} {report.voc.per_class[c].ap_all_points:.1%}" for c in named]
    lines += axes.plot(recalls, np.mean(list(precisions.values()), axis=0), color="black", linewidth=2.5)
    labels.append(f"mean of {len(precisions)} classes {report.voc.map_all_points:.1%}")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title="Precision and recall at IoU 0.5")
    axes.grid(alpha=0.3)
    axes.legend(lines, labels, title="All-point AP", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _f1(report: Report) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes, curve = figure.subplots(), report.voc.pooled
    kept = np.searchsorted(-curve.confidence, -np.linspace(0, 1, _CURVE_POINTS))
    last = kept[kept > 0] - 1
    for label, values in ("Precision", curve.precision), ("Recall", curve.recall), ("F1", curve.f1):
        axes.plot(curve.confidence[last], values[last], label=label, linewidth=2.5 if label == "F1" else 1.2)
    if best := report.best_f1:
        axes.axvline(best.score, color="grey", linestyle="--", label=f"F1 {best.f1:.1%} at {best.score:g}")
    axes.set(xlabel="Score threshold", xlim=(0, 1), ylim=(0, 1.02), title="All classes together, at IoU 0.5")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _confusion(report: Report) -> Figure:
    shown, names = _commonest(report, _MATRIX_CLASSES), report.names
    labels = [_short(names[class_id]) for class_id in shown]
    if any(class_id not in (*shown, BACKGROUND) for pair in report.confusion for class_id in pair):
        labels.append("(other classes)")
    position = {class_id: index for index, class_id in enumerate(shown)} | {BACKGROUND: len(labels)}
    labels.append("(background)")
    matrix = np.zeros((len(labels), len(labels)), np.int64)
    for (true, detected), count in report.confusion.items():
        matrix[position.get(true, len(shown)), position.get(detected, len(shown))] += count
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)

    side = max(6, 2.5 + 0.4 * len(labels))
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    at = f", score above {report.best_f1.score:g}" if report.best_f1 else ""
    axes.set(xlabel="Detected as", ylabel="Labelled as", title=f"Confusion at IoU 0.5{at}")
    return figure
