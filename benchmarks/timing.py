"""Medians and 99th percentiles of repeated calls."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

import numpy as np


def spread(times_us: list[float]) -> dict[str, float]:
    return {"median_us": round(float(np.median(times_us)), 2), "p99_us": round(float(np.percentile(times_us, 99)), 2)}


def wall_time(call: Callable[[], object], repeats: int, before: Callable[[], object] = bool) -> dict[str, float]:
    """By the host's clock, after a warm-up. `before` runs ahead of each call and is not timed."""
    times_us = []
    for _ in range(repeats // 10 + repeats):
        before()
        started = perf_counter()
        call()
        times_us.append((perf_counter() - started) * 1e6)
    return spread(times_us[-repeats:])
