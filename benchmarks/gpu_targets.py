"""Reads gpu_check's rows against the speed targets of docs/performance.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]


def judge(kernels: list[Row], loop: list[Row]) -> list[Row]:
    """A line a target. `met` is None where a figure that it needs is missing."""

    def first(rows: list[Row], **wanted: Any) -> Row:  # the shipped block sizes come first
        return next((row for row in rows if row.get("batch") == 1 and wanted.items() <= row.items()), {})

    usual, low = (first(kernels, case="8400x80 sparse", score=score) for score in (0.25, 0.001))
    v1, resize, call = (
        first(kernels, case="7x7x30 sparse"),
        first(kernels, case="1080p bgr"),
        first(loop, frame="1080p"),
    )

    def median(row: Row, key: str) -> float:
        return row[key]["median_us"]

    def outside(name: str) -> float:
        return call[name]["outside_engine_us"]

    def stream_share() -> float:
        return call["lookonce"]["stream_fps"] * max(call["engine_us"], median(call["copy"], "pinned")) / 1e6

    targets: list[tuple[str, Callable[[], float], str, float]] = [
        ("decode + NMS at 0.25, us", lambda: median(usual, "gpu"), "<=", 20),
        ("  times as fast as Ultralytics", lambda: median(usual, "ultralytics") / median(usual, "call"), ">=", 10),
        ("  the same at 0.001", lambda: median(low, "ultralytics") / median(low, "call"), ">=", 5),
        ("decode + NMS of 7x7x30, us", lambda: median(v1, "gpu"), "<=", 10),
        ("preprocess 1080p to 640, us", lambda: median(resize, "gpu"), "<=", 10),
        ("whole call, times Ultralytics' fps", lambda: median(call, "ultralytics") / median(call, "lookonce"), ">=", 2),
        (
            "  outside the engine, share of Ultralytics'",
            lambda: outside("lookonce") / outside("ultralytics"),
            "<=",
            1 / 3,
        ),
        (
            "  outside the engine, us over the copy",
            lambda: outside("lookonce") - median(call["copy"], "pinned"),
            "<=",
            100,
        ),
        ("  outside the engine, share of trtutils'", lambda: outside("lookonce") / outside("trtutils"), "<=", 1 / 2),
        ("stream(), share of the engine's or the bus's rate", stream_share, ">=", 0.95),
    ]
    lines = []
    for name, figure, relation, limit in targets:
        try:
            value = round(figure(), 3)
        except KeyError:
            value = None
        met = None if value is None else value <= limit if relation == "<=" else value >= limit
        lines.append({"target": f"{name} {relation} {limit:.3g}", "measured": value, "met": met})
    return lines
