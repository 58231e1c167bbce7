"""What the loop gives: a result a frame, and running counts for each source."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookonce.detections import Detections
from lookonce.frames import Frame
from lookonce.video.inputs import Input

_RECENT_S = 5.0


@dataclass(frozen=True, eq=False)
class Result:
    """One frame and its boxes. It is the caller's: no later frame changes it."""

    source: str  # the source's label; for a file of a source with no name, the file's path
    frame: Frame  # whole and upright; `frame.to_bgr()` gives its pixels as OpenCV has them
    time: float  # Unix seconds at capture, or seconds into a file
    detections: Detections  # in `frame`'s pixels
    index: int  # from 0: the frame's place in its file, or how many results this camera gave before
    input: Input
    connection: int  # from 0; goes up each time that a camera comes back, which is when a tracker should start anew
    captured_s: float  # `time.monotonic()` when the frame reached this machine, or was read from its file
    started_s: float  # when the detector got it
    finished_s: float  # when its boxes were there
    decode_ms: float  # decoding, converting and turning it

    @property
    def live(self) -> bool:
        return self.input.source.live

    @property
    def path(self) -> Path | None:
        """The file that it came from, unless that is replayed."""
        return None if self.live else self.input.path

    @property
    def latency_ms(self) -> float:
        """From capture to boxes."""
        return (self.finished_s - self.captured_s) * 1000

    def to_json(self) -> dict[str, Any]:
        """One line of `lookonce run --jsonl`."""
        found = self.detections
        boxes, scores = found.xyxy.astype(float).round(3).tolist(), found.confidence.astype(float).round(6).tolist()
        line = {
            "source": self.source,
            "frame": self.index,
            "time": round(self.time, 6),
            "width": self.frame.width,
            "height": self.frame.height,
            "detections": [
                {"xyxy": xyxy, "confidence": score, "class_id": class_id, "class_name": found.class_names[class_id]}
                for xyxy, score, class_id in zip(boxes, scores, found.class_id.tolist(), strict=True)
            ],
        }
        return line if self.path is None else {**line, "path": str(self.path)}


@dataclass(eq=False)
class SourceStats:
    """Running counts for one camera, or for all the files. The loop writes them; any thread may read them."""

    name: str
    live: bool
    up: bool = False  # whether frames are coming
    problem: str | None = None  # why not
    frames: int = 0  # that went through the detector
    dropped: int = 0  # that a newer frame replaced first
    reconnects: int = 0
    detections: int = 0
    latest: Result | None = None
    _recent: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=256), repr=False)

    def record(self, result: Result) -> None:
        self.frames += 1
        self.detections += len(result.detections)
        self.latest = result
        self._recent.append((result.finished_s, result.latency_ms))

    @property
    def fps(self) -> float:
        """Over the last few seconds."""
        times = [finished_s for finished_s, _ in self._window()]
        return (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else 0.0

    @property
    def latency_ms(self) -> float | None:
        """The median from capture to boxes, over the last few seconds."""
        latencies = sorted(latency_ms for _, latency_ms in self._window())
        return latencies[len(latencies) // 2] if latencies else None

    def _window(self) -> list[tuple[float, float]]:
        since_s = time.monotonic() - _RECENT_S
        return [entry for entry in self._recent.copy() if entry[0] > since_s]
