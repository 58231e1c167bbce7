"""Build, then run: a bundle on pictures, videos and cameras, until they end or it is stopped."""

from __future__ import annotations

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookonce.errors import InvalidValueError
from lookonce.progress import Progress, silent
from lookonce.video.inputs import list_inputs
from lookonce.video.outputs import Outputs, Recorder
from lookonce.video.passwords import redact
from lookonce.video.results import SourceStats
from lookonce.video.source import Source, require_positive
from lookonce.video.source_lists import SourceLike, is_source_list, parse_sources
from lookonce.video.streams import Streams
from lookonce_cli.workflows.detector import open_detector
from lookonce_cli.workflows.models import resolve_bundle

__all__ = ["Outputs", "RunReport", "run"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunReport:
    sources: tuple[SourceStats, ...]
    seconds: float  # from the first read to the last write
    failures: tuple[str, ...]  # a message for each file that could not be read to its end
    signal: int | None  # the one that ended the run

    @property
    def frames(self) -> int:
        return sum(source.frames for source in self.sources)

    @property
    def fps(self) -> float:
        return self.frames / self.seconds


def run(
    bundle: str | os.PathLike[str],
    sources: SourceLike | Iterable[SourceLike],
    outputs: Outputs | None = None,
    *,
    source_options: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(silent),
    **detector_settings: Any,
) -> RunReport:
    """Detect in every source, and write the outputs. In the main thread, SIGINT and SIGTERM end it cleanly.

    Args:
        bundle: A bundle's folder, or the name of a model to download.
        sources: Anything that `lookonce.video.parse_sources` takes.
        source_options: `Source`'s options, for the sources that do not set their own.
        seconds: Stop after this long.
        progress: Opens a `Progress` for a download or an engine's build. It is closed before the first frame.
        detector_settings: `Detector`'s, from `score` to `batch`.
    """
    if redact(str(bundle)) != str(bundle) and not os.path.lexists(bundle):
        raise InvalidValueError(f"The bundle is {redact(str(bundle))}; expected a bundle's folder, then the sources.")
    if seconds is not None:
        require_positive("seconds", seconds, 10**9)
    given = [sources] if isinstance(sources, Source | str | int | os.PathLike) else list(sources)
    inputs = list_inputs(parse_sources(given, **source_options or {}))
    lists = [Path(str(item)) for item in given if is_source_list(str(item))]
    protected = [*lists, *filter(Path.is_file, Path(bundle).glob("*"))]
    with closing(Recorder(outputs or Outputs(), inputs, protected)) as recorder:
        with progress() as report:
            detector = open_detector(
                resolve_bundle(str(bundle), report), device, precision, report, **detector_settings
            )
        with detector, _stop_signals() as signals, Streams(detector, inputs, seconds=seconds) as streams:
            signals.stop, started_s = streams.stop, time.monotonic()
            if signals.received is None:
                recorder.record(streams)
            elapsed_s = time.monotonic() - started_s
    return RunReport(tuple(streams.stats.values()), elapsed_s, tuple(streams.failures), signals.received)


@dataclass
class _Signals:
    stop: Callable[[], None] = lambda: None
    received: int | None = None


@contextmanager
def _stop_signals() -> Iterator[_Signals]:
    """Turns signals into a request to stop, so that none lands in the middle of a line or a frame."""
    signals, first_s = _Signals(), 0.0

    def handle(number: int, _frame: object) -> None:
        nonlocal first_s
        if signals.received is None:
            signals.received, first_s = number, time.monotonic()
            signals.stop()
        elif time.monotonic() - first_s > 1:  # not at once: `timeout` and `make` pass one Ctrl-C on as two
            os._exit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, handle) for n in (signal.SIGINT, signal.SIGTERM)} if in_main_thread else {}
    try:
        yield signals
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
