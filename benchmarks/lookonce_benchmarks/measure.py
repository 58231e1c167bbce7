"""One open `Detector`, measured on one workload."""

from __future__ import annotations

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lookonce.detector import Detector
from lookonce.errors import InvalidValueError
from lookonce.memory import give_back_memory
from lookonce.progress import Progress, silent
from lookonce.video.inputs import Input, list_inputs
from lookonce.video.reader import DEFAULT_FPS, frame_rate, is_video
from lookonce.video.source import Source
from lookonce_benchmarks.figures import profile, summarise, usual_batch
from lookonce_benchmarks.loop import record

log = logging.getLogger(__name__)

MAX_STREAMS = 256

_LONGEST_PROFILE_S = 1.0


def inputs_of(source: Source, streams: int | None) -> list[Input]:
    """What the loop reads: the source itself, or that many copies of it, each played as a camera."""
    if streams is None:
        return list_inputs([source])
    if source.kind != "files":
        raise InvalidValueError(f"{source.label} is not a file; --streams expects a clip to play copies of.")
    (first,) = list_inputs([replace(source, replay=True)])
    return [replace(first, source=replace(first.source, name=f"stream {number + 1}")) for number in range(streams)]


def measure(
    detector: Detector, source: Source, *, seconds: float, streams: int | None = None, progress: Progress = silent
) -> dict[str, Any]:
    """One of `lookonce bench`'s results: the loop's figures, then the stages' from a pass of their own."""
    inputs = inputs_of(source, streams)
    name = detector.precision + (f", {streams} streams" if streams else "")
    gc.collect()  # what earlier results and scoring left behind is not this result's memory
    give_back_memory()
    recording = record(detector, inputs, seconds, lambda done_s: progress(f"Timing {name}", done_s, seconds))
    batch = usual_batch(recording, detector.batch_size)
    stages_ms, call_ms = profile(detector, recording.frames, batch, min(_LONGEST_PROFILE_S, seconds / 4))
    figures = summarise(recording, stages_ms, _camera_fps(inputs[0]))
    if figures["slowed_by"]:
        log.warning(
            "%s: the rate fell by %.0f%% during the run. The machine may be throttling, or busy with other work.",
            name,
            100 * figures["slowed_by"],
        )
    return {
        "device": detector.device,
        "precision": detector.precision,
        "batch": detector.batch_size,
        "streams": streams,
        "frame_size": [recording.frames[0].width, recording.frames[0].height],
        "call_ms": call_ms,
        "engine_ms": stages_ms["network"] * batch,
        "usual_batch": batch,
        **figures,
    }


def find_most_streams(measure_streams: Callable[[int], dict[str, Any]]) -> list[dict[str, Any]]:
    """The results of doubling the streams until they fall behind, and then of closing in on the most that do not."""
    results = []
    fits, fails = 0, MAX_STREAMS + 1
    while fits + 1 < fails:
        count = max(1, 2 * fits) if fails > MAX_STREAMS else (fits + fails) // 2
        results.append(measure_streams(count))
        fits, fails = (count, fails) if results[-1]["keeps_up"] else (fits, count)
    return sorted(results, key=lambda result: result["streams"])


def _camera_fps(first: Input) -> float | None:
    """A replayed clip's rate. A real camera sets its own, which may fall in the dark."""
    if not first.source.replay or first.path is None:
        return None
    return first.source.fps or (frame_rate(first.path) if is_video(first.path) else DEFAULT_FPS)
