"""Times `lookonce.video.Streams`, the loop that `run` uses, after a warm-up."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from lookonce.detector import Detector
from lookonce.errors import LookonceError
from lookonce.frames import Frame
from lookonce.video import Result, SourceStats, Streams
from lookonce.video.capture import cropped
from lookonce.video.inputs import Input
from lookonce_benchmarks.sensors import Readings, open_meter

_LONGEST_WARM_UP_S = 2.0
_LEAST_WARM_UP_FRAMES = 3
_TIMEOUTS_TO_CONNECT = 4  # an RTSP camera is silent until its next key frame
_FILES_A_ROUND = 1000
_KEPT_FRAMES, _KEPT_BYTES = 16, 2**27


class Timing(NamedTuple):
    """One frame's way through the loop, on `time.monotonic`'s clock."""

    stream: str
    captured_s: float
    started_s: float
    finished_s: float
    decode_ms: float
    boxes: int


@dataclass(frozen=True)
class Recording:
    """The frames that finished from `began_s` to `ended_s`."""

    timings: Sequence[Timing]
    began_s: float
    ended_s: float
    dropped: Mapping[str, int]  # for each live source; empty for files
    frames: Sequence[Frame]  # a few, spread over the run, as the detector saw them
    cpu_cores: float  # that this process kept busy
    memory_mb: float  # resident at the end, less `frames`
    readings: Readings

    @property
    def seconds(self) -> float:
        return self.ended_s - self.began_s


class _Endless:
    """The loop's results. Files come round again; cameras are given up at a deadline."""

    def __init__(self, detector: Detector, inputs: Sequence[Input]) -> None:
        self._detector, self._inputs = detector, list(inputs)
        self._streams: Streams | None = None
        self._timer: threading.Timer | None = None
        self.cameras: Mapping[str, SourceStats] = {}

    def results(self, patience_s: float) -> Generator[Result, None, None]:
        repeats = 1  # until every file has proved readable
        while True:
            with Streams(self._detector, self._inputs * repeats) as self._streams:
                self.cameras = {name: stats for name, stats in self._streams.stats.items() if stats.live}
                self.give_up_in(patience_s)
                try:
                    yield from self._streams
                finally:
                    self.give_up_in(None)
                if self._streams.failures:
                    raise LookonceError(self._streams.failures[0])
            if self.cameras:
                return
            repeats = max(1, _FILES_A_ROUND // len(self._inputs))

    def give_up_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if seconds is not None and self._streams and self.cameras:
            self._timer = threading.Timer(seconds, self._streams.stop)
            self._timer.start()

    def dropped(self) -> dict[str, int]:
        return {name: stats.dropped for name, stats in self.cameras.items()}

    def silence(self) -> LookonceError:
        problem = next((f" {name}: {stats.problem}." for name, stats in self.cameras.items() if stats.problem), "")
        return LookonceError(f"Too few frames came to measure.{problem} Try the source with `lookonce run`.")


def record(detector: Detector, inputs: Sequence[Input], seconds: float, tick: Callable[[float], None]) -> Recording:
    """Run files, or live sources, for `seconds`. `tick` is told now and then how many of them have passed."""
    loop, warm_up_s = _Endless(detector, inputs), min(_LONGEST_WARM_UP_S, seconds / 4)
    patience_s = _TIMEOUTS_TO_CONNECT * inputs[0].source.timeout_s + warm_up_s
    with closing(loop.results(patience_s)) as results, open_meter(detector.device) as meter:
        began_s, first = _warm_up(loop, results, warm_up_s)
        loop.give_up_in(seconds + 1 + 2 * (first.finished_s - first.started_s))
        meter.start()
        dropped_before, cpu_s, wall_s = loop.dropped(), time.process_time(), time.monotonic()
        timings, frames = [_timing(first)], [_view(first)]
        room = min(_KEPT_FRAMES, max(1, _KEPT_BYTES // first.frame.pixels.nbytes))
        ticked_s = 0.0
        for result in results:
            elapsed_s = timings[-1].finished_s - began_s
            if elapsed_s >= seconds and result.started_s != timings[-1].started_s:  # not in mid-batch
                ended_s = timings[-1].finished_s
                break
            timings.append(_timing(result))
            if len(frames) < room and elapsed_s >= seconds * len(frames) / room:
                frames.append(_view(result))
            if elapsed_s - ticked_s > 0.25:
                tick(ticked_s := min(elapsed_s, seconds))
        else:
            ended_s = time.monotonic()
        cores = (time.process_time() - cpu_s) / (time.monotonic() - wall_s)
        dropped = {name: count - dropped_before[name] for name, count in loop.dropped().items()}
        memory_mb = (psutil.Process().memory_info().rss - sum(frame.pixels.nbytes for frame in frames)) / 1e6
        return Recording(timings, began_s, ended_s, dropped, frames, cores, memory_mb, meter.stop())


def _warm_up(loop: _Endless, results: Generator[Result, None, None], seconds: float) -> tuple[float, Result]:
    """When the last batch of the warm-up finished, and the result after it."""
    first_s, previous = None, None
    for count, result in enumerate(results):
        if first_s is None and all(stats.up or stats.frames for stats in loop.cameras.values()):
            first_s = result.finished_s
        warm = first_s is not None and result.finished_s - first_s >= seconds and count >= _LEAST_WARM_UP_FRAMES
        if warm and previous and previous.started_s != result.started_s:
            return previous.finished_s, result
        previous = result
    raise loop.silence()


def _timing(result: Result) -> Timing:
    stream = result.source if result.live else ""
    return Timing(
        stream, result.captured_s, result.started_s, result.finished_s, result.decode_ms, len(result.detections)
    )


def _view(result: Result) -> Frame:
    return cropped(result.frame, result.input.source.crop)[0]
