"""`Streams`: any number of files and cameras through one detector, as one iterator."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from lookonce.detections import Detections
from lookonce.detector import Detector
from lookonce.errors import LookonceError
from lookonce.video.feeds import Feed, FileFeed, LiveFeed, Queued, Shot
from lookonce.video.inputs import Input, list_inputs
from lookonce.video.results import Result, SourceStats
from lookonce.video.source import require_positive
from lookonce.video.source_lists import SourceLike, parse_sources

_POLL_S = 0.1  # how soon `stop` is noticed while no frame comes
_RESPONSIVE_S = 30.0
_JOIN_S = 2.0

Taken = tuple[Feed, Shot, float]


class Streams:
    """Iterates over a `Result` for each frame of each source. Close it, or use it in a `with` block.

    Files are read in turn and lose no frame; one that cannot be read is logged and listed in `failures`.
    Cameras give their newest frame, take turns at the detector, and are reconnected for as long as it runs.
    The iteration ends when there are only files and they are done, after `seconds`, or on `stop`.

    Args:
        detector: It stays the caller's to close.
        sources: `Source`s, or anything that `parse_sources` takes.
        seconds: End after this long.
    """

    def __init__(
        self,
        detector: Detector,
        sources: SourceLike | Iterable[SourceLike] | Iterable[Input],
        *,
        seconds: float | None = None,
    ) -> None:
        if seconds is not None:
            require_positive("seconds", seconds, 10**9)
        given: list[Any] = (
            list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
        )
        inputs = given if given and isinstance(given[0], Input) else list_inputs(parse_sources(given))
        self._detector, self._seconds = detector, seconds
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._feeds: deque[Feed] = deque(
            LiveFeed(each, self._changed, self._closed) for each in inputs if each.source.live
        )
        self._has_cameras = bool(self._feeds)
        self.failures: list[str] = []
        """A message for each file that could not be read to its end."""
        if files := [each for each in inputs if not each.source.live]:
            name = files[0].source.label if files[0].source is files[-1].source else "files"
            while any(feed.stats.name == name for feed in self._feeds):
                name += "+"
            feed = FileFeed(files, name, 2 * detector.batch_size + 2, self._changed, self._closed)
            self._feeds.append(feed)
            self.failures = feed.failures
        self.stats: dict[str, SourceStats] = {feed.stats.name: feed.stats for feed in self._feeds}
        """Running counts, by each camera's label. The files share one entry."""
        self._all_feeds = tuple(self._feeds)
        self._end_s = float("inf")
        self._stopping = False
        self._turned_s = time.monotonic()
        self._results = self._run()

    def __iter__(self) -> Iterator[Result]:
        return self._results

    def stop(self) -> None:
        """End the iteration after the frames in hand. Any thread or signal handler may call it."""
        self._stopping = True

    @property
    def stopping(self) -> bool:
        return self._stopping or time.monotonic() >= self._end_s

    @property
    def responsive(self) -> bool:
        """Whether the loop and the cameras' threads still turn, with frames or without."""
        return time.monotonic() - self._turned_s < _RESPONSIVE_S and not any(feed.stuck for feed in self._all_feeds)

    def close(self) -> None:
        """Stop, and let go of the cameras. Closing twice is harmless."""
        self.stop()
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        deadline_s = time.monotonic() + _JOIN_S
        for feed in self._all_feeds:
            if feed.thread.is_alive():
                feed.thread.join(max(0.0, deadline_s - time.monotonic()))

    def __enter__(self) -> Streams:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> Iterator[Result]:
        if self._closed.is_set():
            raise LookonceError("These Streams are closed. Make new ones.")
        if self._seconds:
            self._end_s = time.monotonic() + self._seconds
        detector = self._detector
        # Overlapping one frame's upload with another's inference holds a result back, which only files can afford.
        overlap = detector.device != "cpu" and not self._has_cameras
        try:
            for feed in self._all_feeds:
                feed.thread.start()
            while taken := self._take(detector.batch_size * (2 if overlap else 1), wait=True):
                if overlap and detector.batch_size == 1:
                    yield from self._stream(taken)
                    continue
                found = detector.batch([shot.view for _, shot, _ in taken])
                yield from [_result(each, boxes) for each, boxes in zip(taken, found, strict=True)]
        finally:
            self.close()

    def _stream(self, first: list[Taken]) -> Iterator[Result]:
        """Keep the GPU busy for as long as decoded frames are waiting."""
        running: deque[Taken] = deque()

        def views() -> Iterator[Any]:
            for each in chain(first, chain.from_iterable(iter(lambda: self._take(1, wait=False), []))):
                running.append(each)
                yield each[1].view

        for boxes in self._detector.stream(views()):
            yield _result(running.popleft(), boxes)

    def _take(self, most: int, *, wait: bool) -> list[Taken]:
        """Up to `most` waiting frames, from the feeds whose turn it is. With `wait`, none means the end."""
        shots = [(feed, shot() if callable(shot) else shot) for feed, shot in self._pop(most, wait)]
        started_s = time.monotonic()
        return [(feed, shot, started_s) for feed, shot in shots]

    def _pop(self, most: int, wait: bool) -> list[tuple[Feed, Queued]]:
        with self._changed:
            while not self.stopping:
                self._turned_s = time.monotonic()
                taken: list[tuple[Feed, Queued]] = []
                while len(taken) < most and (feed := next((feed for feed in self._feeds if feed.shots), None)):
                    taken.append((feed, feed.shots.popleft()))
                    self._feeds.remove(feed)
                    self._feeds.append(feed)
                if taken or not wait:
                    self._changed.notify_all()
                    return taken
                for feed in self._feeds:
                    if feed.crash:
                        raise feed.crash
                if all(feed.finished for feed in self._feeds):
                    break
                self._changed.wait(_POLL_S)
        return []


def _result(taken: Taken, found: Detections) -> Result:
    feed, shot, started_s = taken
    if shot.view_origin != (0, 0):
        found = replace(found, xyxy=found.xyxy + np.array(shot.view_origin * 2, np.float32))
    live = feed.stats.live
    result = Result(
        source=shot.input.label,
        frame=shot.frame,
        time=shot.time,
        detections=found,
        index=feed.stats.frames if live else shot.index,
        input=shot.input,
        connection=shot.connection,
        captured_s=shot.captured_s,
        started_s=started_s,
        finished_s=time.monotonic(),
        decode_ms=shot.decode_ms,
    )
    feed.stats.record(result)
    return result
