"""From a recording of the loop to the figures of one result."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import cycle, islice
from statistics import fmean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.detector import Detector
from lookonce.frames import Frame
from lookonce_benchmarks.loop import Recording, Timing

STAGES = ("decode", "upload", "preprocess", "network", "nms", "download")
KEEPS_UP_SHARE = 0.95  # of the camera's rate

_SLICES = 5
_SLOWED_SHARE = 0.9
_BUSY_SHARE = 0.85
_STAGES_SHARE = 0.5
_PROFILE_CALLS = (3, 200)  # the fewest and the most


def profile(detector: Detector, frames: Sequence[Frame], batch: int, seconds: float) -> tuple[dict[str, float], float]:
    """With nothing else running: each stage's median milliseconds a frame, and those of a plain call on one frame."""
    supply, (fewest, most) = cycle(frames), _PROFILE_CALLS
    detector.profile(*islice(supply, batch))  # the first captures the stages' graphs
    stages: list[dict[str, float]] = []
    calls_ms: list[float] = []
    end_s = time.monotonic() + seconds
    while len(stages) < fewest or (len(stages) < most and time.monotonic() < end_s):
        stages.append(detector.profile(*islice(supply, batch)))
        started_s = time.perf_counter()
        detector(frames[len(stages) % len(frames)])
        calls_ms.append((time.perf_counter() - started_s) * 1000)
    return {name: median(each[name] for each in stages) / batch for name in stages[0]}, median(calls_ms)


def usual_batch(recording: Recording, largest: int) -> int:
    """How many frames the detector mostly got at once: fewer than it can take, where they come slowly."""
    batches = len({timing.started_s for timing in recording.timings})
    return min(largest, round(len(recording.timings) / batches))


def summarise(recording: Recording, stages_ms: Mapping[str, float], camera_fps: float | None) -> dict[str, Any]:
    """The figures, for JSON. `camera_fps` is what each live source should give, where that is known."""
    timings, readings = recording.timings, recording.readings
    fps = len(timings) / recording.seconds
    rates, (early, _, late) = _rates(recording, _SLICES), _rates(recording, 3)
    # If a busy detector's own stages fill little of the time, it waits for a core or for Python: no GPU would help.
    is_starved = fps * sum(stages_ms.values()) / 1000 < _STAGES_SHARE
    slowest_stage = "cpu" if is_starved else max(stages_ms, key=stages_ms.__getitem__)
    stages_ms = {"decode": median(timing.decode_ms for timing in timings), **stages_ms}
    result = {
        "frames": len(timings),
        "seconds": recording.seconds,
        "fps": fps,
        "fps_range": [float(rates.min()), float(rates.max())],
        "slowed_by": float(1 - late / early) if late < _SLOWED_SHARE * early else None,
        "latency_ms": _percentiles([timing.finished_s - timing.started_s for timing in timings]),
        "stages_ms": stages_ms,
        "boxes_per_frame": fmean(timing.boxes for timing in timings),
        "cpu_cores": recording.cpu_cores,
        "memory_mb": recording.memory_mb,
        **asdict(readings),
        "energy_mj_per_frame": None if readings.power_w is None else 1000 * readings.power_w / fps,
    }
    if not recording.dropped:
        return {**result, "bottleneck": slowest_stage if _busy_share(recording) >= _BUSY_SHARE else "decode"}
    return {**result, **_live_figures(recording, camera_fps, slowest_stage)}


def _live_figures(recording: Recording, camera_fps: float | None, slowest_stage: str) -> dict[str, Any]:
    by_stream: dict[str, list[Timing]] = defaultdict(list)
    for timing in recording.timings:
        by_stream[timing.stream].append(timing)
    streams, keeps_up, never_came = [], True, 0.0
    for name, dropped in recording.dropped.items():
        done = len(by_stream[name])
        due = done + dropped if camera_fps is None else camera_fps * recording.seconds
        keeps_up &= done + 1 >= KEEPS_UP_SHARE * due  # the edges of the measurement may cut one off
        never_came += due - done - dropped
        latency_ms = _capture_latency_ms(by_stream[name]) if done else None
        streams.append({"name": name, "fps": done / recording.seconds, "dropped": dropped, "latency_ms": latency_ms})
    dropped = sum(recording.dropped.values())
    return {
        "camera_fps": camera_fps,
        "capture_latency_ms": _capture_latency_ms(recording.timings),
        "dropped": dropped,
        "per_stream": streams,
        "keeps_up": keeps_up,
        # A replayed clip whose decoder falls behind slows down. One that the detector cannot follow drops frames.
        "bottleneck": None if keeps_up else "decode" if never_came > dropped else slowest_stage,
    }


def _capture_latency_ms(timings: Sequence[Timing]) -> dict[str, float]:
    return _percentiles([timing.finished_s - timing.captured_s for timing in timings])


def _percentiles(spans_s: Sequence[float]) -> dict[str, float]:
    return {f"p{rank}": float(np.percentile(spans_s, rank)) * 1000 for rank in (50, 95, 99)}


def _rates(recording: Recording, slices: int) -> NDArray[np.float64]:
    """The fps in equal slices of the run. A batch that straddles two is shared between them."""
    done = {timing.started_s: (timing.finished_s, count) for count, timing in enumerate(recording.timings, 1)}
    times_s, counts = np.array([(recording.began_s, 0), *done.values()]).T
    edges_s = np.linspace(recording.began_s, recording.ended_s, slices + 1)
    return np.asarray(np.diff(np.interp(edges_s, times_s, counts)) / np.diff(edges_s))


def _busy_share(recording: Recording) -> float:
    """How much of the time the detector had a frame."""
    busy_s, reached_s = 0.0, recording.began_s
    for timing in recording.timings:
        busy_s += timing.finished_s - max(timing.started_s, reached_s)
        reached_s = timing.finished_s
    return busy_s / recording.seconds
