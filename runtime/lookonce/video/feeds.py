"""The threads that decode: one for all the files, which loses nothing, and one a camera, which keeps the newest."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from lookonce.errors import LookonceError
from lookonce.frames import Frame
from lookonce.memory import give_back_memory
from lookonce.video.capture import CameraError, Capture, Reader, Thinner, cropped, resized, turned
from lookonce.video.choice import choose_reader
from lookonce.video.inputs import Input
from lookonce.video.passwords import scrub
from lookonce.video.results import SourceStats

log = logging.getLogger(__name__)

FIRST_RETRY_S, LONGEST_RETRY_S = 0.1, 1.0  # short, so that frames come within seconds of a camera's return
_READ_AHEAD_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Shot:
    """A frame that waits for the detector."""

    input: Input
    frame: Frame
    view: Frame  # the part that the detector sees
    view_origin: tuple[int, int]
    index: int  # in its file
    time: float
    captured_s: float
    decode_ms: float
    connection: int


Queued = Shot | Callable[[], Shot]
"""A shot, or a function that makes it, on whichever thread calls it."""


class Feed:
    """Frames on their way from a thread to the loop. `changed` guards `shots`, and wakes either side."""

    def __init__(self, stats: SourceStats, changed: threading.Condition, stop: threading.Event) -> None:
        self.stats = stats
        self.shots: deque[Queued] = deque()
        self.finished = False
        self.crash: Exception | None = None
        self._changed, self._stop = changed, stop
        self.thread = threading.Thread(target=self._work, name=f"lookonce {stats.name}", daemon=True)

    @property
    def stuck(self) -> bool:
        """Whether its thread has hung inside a driver, where no time-out reaches."""
        return False

    def _work(self) -> None:
        try:
            self._read()
        except Exception as error:
            self.crash = error
        finally:
            with self._changed:
                self.finished = True
                self._changed.notify_all()

    def _read(self) -> None:
        raise NotImplementedError


class FileFeed(Feed):
    """Reads files one after another, a few frames ahead of the detector."""

    def __init__(
        self, inputs: Sequence[Input], name: str, depth: int, changed: threading.Condition, stop: threading.Event
    ) -> None:
        super().__init__(SourceStats(name, live=False, up=True), changed, stop)
        self.failures: list[str] = []
        self._readers = [(each, choose_reader(each.source, each.path)) for each in inputs]
        self._depth = depth

    def _read(self) -> None:
        for each, reader in self._readers:
            if self._stop.is_set():
                return
            try:
                self._read_one(each, reader)
            except LookonceError as error:
                name = str(each.path or each.label)
                self.failures.append(str(error) if name in str(error) else f"{name}: {error}.")
                log.warning("%s", self.failures[-1])

    def _read_one(self, each: Input, reader: Reader) -> None:
        thinner, depth = Thinner(each.source.fps), self._depth
        with closing(reader(self._stop)) as captures:
            for index, capture in enumerate(captures):
                if not thinner.keeps(capture.time_s):
                    continue
                # Converting to BGR is a third of a decoder's work. A loop that is short of frames has time for it.
                # What may fail (a file's first frame, a crop) stays here, where it fails that file alone.
                shot: Queued = partial(_prepare, each, capture, index=index)
                if len(self.shots) > 1 or not index or each.source.crop:
                    shot = _prepare(each, capture, index=index)
                    depth = min(self._depth, max(1, _READ_AHEAD_BYTES // shot.frame.pixels.nbytes))
                with self._changed:
                    while len(self.shots) >= depth and not self._stop.is_set():
                        self._changed.wait()
                    if self._stop.is_set():
                        return
                    self.shots.append(shot)
                    self._changed.notify_all()


class LiveFeed(Feed):
    """Keeps a camera's newest frame, and reconnects for as long as the loop runs."""

    def __init__(self, camera: Input, changed: threading.Condition, stop: threading.Event) -> None:
        super().__init__(SourceStats(camera.label, live=True, problem="connecting"), changed, stop)
        self._camera = camera
        self._reader = choose_reader(camera.source, camera.path)
        self._connection = -1
        self._active_s: float | None = None

    @property
    def stuck(self) -> bool:
        patience_s = 120 + 4 * self._camera.source.timeout_s
        return self._active_s is not None and time.monotonic() - self._active_s > patience_s

    def _read(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._stop.is_set():
            self._active_s = began_s = time.monotonic()
            try:
                self._stream()
                problem, wait_s = "the stream ended", 0.0
            except CameraError as error:
                problem, wait_s = str(error), error.wait_s
            except Exception as error:  # whatever a driver or a decoder raises, the other cameras go on
                problem, wait_s = scrub(str(error) or repr(error), self._camera.source.location), 0.0
            if self._stop.is_set():
                return
            worked = self.stats.up and time.monotonic() - began_s > LONGEST_RETRY_S
            self._note_failure(problem)
            give_back_memory()  # each connection has new threads, and so new arenas
            retry_s = FIRST_RETRY_S if worked else min(retry_s * 2, LONGEST_RETRY_S)
            self._stop.wait(max(retry_s, wait_s))

    def _stream(self) -> None:
        thinner, stats = Thinner(None if self._camera.source.replay else self._camera.source.fps), self.stats
        with closing(self._reader(self._stop)) as captures:
            for capture in captures:
                self._active_s = time.monotonic()
                stats.dropped += capture.skipped
                if self._stop.is_set():
                    return
                if not thinner.keeps(capture.time_s):
                    continue
                shot = _prepare(self._camera, capture, connection=self._connection + (not stats.up))
                if not stats.up:
                    self._connection = stats.reconnects = shot.connection
                    stats.up, stats.problem = True, None
                    log.info("%s: connected, %dx%d", stats.name, shot.frame.width, shot.frame.height)
                with self._changed:
                    stats.dropped += len(self.shots)
                    self.shots.clear()
                    self.shots.append(shot)
                    self._changed.notify_all()

    def _note_failure(self, problem: str) -> None:
        if problem != self.stats.problem:  # a camera that is away for a month logs one line
            log.warning("%s: %s. Trying again until it is back.", self.stats.name, problem.rstrip("."))
        self.stats.up, self.stats.problem = False, problem


def _prepare(each: Input, capture: Capture, *, index: int = 0, connection: int = 0) -> Shot:
    source, started_s = each.source, time.monotonic()
    frame = turned(resized(capture.frame(), source.frame_size), source.rotate)
    view, view_origin = cropped(frame, source.crop)
    now_s = time.monotonic()
    decode_ms = capture.decode_ms + (now_s - started_s) * 1000
    if source.live:
        captured_s, when = capture.time_s, time.time() - (now_s - capture.time_s)
    else:
        captured_s, when = now_s - decode_ms / 1000, capture.time_s
    return Shot(each, frame, view, view_origin, index, when, captured_s, decode_ms, connection)
