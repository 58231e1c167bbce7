"""A benchmark's report as a picture. This module needs matplotlib."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lookonce_benchmarks.figures import STAGES
from lookonce_benchmarks.tables import describe, label


def save_chart(report: Mapping[str, Any], path: Path) -> None:
    """Each result's fps with its range, beside the milliseconds of its stages."""
    results = report["results"]
    rows = np.arange(len(results))
    figure = Figure(figsize=(11, 2 + 0.45 * len(results)), layout="constrained")
    rates, times = figure.subplots(1, 2, sharey=True)
    figure.suptitle("\n".join(describe(report)), fontsize="medium", parse_math=False)

    fps, (lowest, highest) = (
        np.array([each["fps"] for each in results]),
        np.array([each["fps_range"] for each in results]).T,
    )
    bars = rates.barh(rows, fps, xerr=np.abs([fps - lowest, highest - fps]), color="0.75", capsize=3)
    rates.bar_label(bars, fmt="%.1f", label_type="center")
    rates.set_yticks(rows, list(map(label, results)))
    rates.set_xlabel("Frames a second, with the range over the run")
    rates.invert_yaxis()

    left = np.zeros(len(results))
    for number, stage in enumerate(STAGES):
        if stage in results[0]["stages_ms"]:
            stage_ms = np.array([each["stages_ms"][stage] for each in results])
            times.barh(rows, stage_ms, left=left, label=stage, color=f"C{number}")
            left = left + stage_ms
    times.set_xlim(0, left.max() * 1.03)
    times.set_xlabel("Milliseconds a frame (decoding overlaps the rest)")
    times.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a file's name may be in any script
        figure.savefig(path, dpi=130)
