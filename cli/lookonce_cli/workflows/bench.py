"""Build, then time: what `lookonce bench` does."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, Literal

from lookonce import atomic
from lookonce.bundle import MAX_BATCH, Bundle
from lookonce.detector import Detector
from lookonce.errors import InvalidValueError
from lookonce.hardware import choose_device
from lookonce.progress import Progress, silent
from lookonce.spec import parse_precision, require_whole
from lookonce.video.source import Source, require_positive
from lookonce.video.source_lists import parse_sources
from lookonce_benchmarks.clip import write_clip
from lookonce_benchmarks.comparison import FORMAT_VERSION, REPORT, Baseline, compare
from lookonce_benchmarks.machine import describe_machine
from lookonce_benchmarks.measure import MAX_STREAMS, find_most_streams, inputs_of, measure
from lookonce_benchmarks.tables import label, to_markdown
from lookonce_cli.workflows.detector import open_detector
from lookonce_cli.workflows.models import resolve_bundle
from lookonce_export.plan import BuildError

log = logging.getLogger(__name__)

DEFAULT_FRAME_SIZE = (1280, 720)
MAX_SECONDS = 3600


@dataclass(frozen=True)
class Workload:
    """What to time.

    Args:
        source: A video, picture, folder or camera. By default, a made-up H.264 clip of `source_options["frame_size"]`.
        source_options: `lookonce.video.Source`'s, such as `frame_size` and `fps`.
        seconds: For each result, after a warm-up.
        precisions: By default, every one in the bundle.
        batches: On CUDA, the engines' batch sizes. By default, the engines that `run` would use.
        streams: How many copies of the clip to play as cameras; `max` searches for the most that keep up.
    """

    source: str | None = None
    source_options: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 5.0
    precisions: Sequence[str] = ()
    batches: Sequence[int] = ()
    streams: Sequence[int] | Literal["max"] = ()

    def __post_init__(self) -> None:
        require_positive("seconds", self.seconds, MAX_SECONDS)
        for precision in self.precisions:
            parse_precision(precision)
        for batch in self.batches:
            require_whole("batch", batch, 1, MAX_BATCH)
        for count in () if self.streams == "max" else self.streams:
            require_whole("streams", count, 1, MAX_STREAMS)


def bench(
    bundle: str | os.PathLike[str],
    workload: Workload | None = None,
    *,
    device: str = "auto",
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    class_map: Mapping[str, str | None] | None = None,
    by_order: bool = False,
    against: Path | None = None,
    max_regression: float | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **detector_settings: Any,
) -> dict[str, Any]:
    """Time a bundle through the loop that `run` uses, and return the report that docs/bench.md describes.

    Args:
        data: A dataset. Each precision is also scored on its `split`; `class_map` and `by_order` are as for `eval`.
        against: An earlier report, or its folder, to compare with.
        max_regression: With `against`, the percent by which fps or median latency may worsen before `regressed` is set.
        out: A folder to write bench.json, bench.md and bench.png to.
        detector_settings: `Detector`'s, such as `score` and `iou`.
    """
    workload, device = workload or Workload(), choose_device(device)
    if max_regression is not None and (against is None or not 0 <= max_regression <= 1000):
        raise InvalidValueError(
            "--max-regression expects a percentage from 0 to 1000, and --against OLD.json beside it."
        )
    if data is None and (split or class_map or by_order):
        raise InvalidValueError("--split, --map and --by-order say how to score a dataset; name one with --data.")
    if device == "cpu" and set(workload.batches) - {1}:
        log.warning("The CPU path runs one frame at a time, so there are no batch sizes to compare.")
        workload = replace(workload, batches=())
    baseline = None if against is None else Baseline.read(against)
    if out is not None:
        atomic.require_vacant(out, marker=REPORT, overwrite=overwrite)
    opened = Bundle.open(resolve_bundle(str(bundle), progress))
    for asked in filter(None, map(parse_precision, workload.precisions)):
        opened.graph_checksum(asked)  # a missing graph is told before any slow work
    if opened.fixed_batch and set(workload.batches) - {opened.fixed_batch} and device != "cpu":
        raise InvalidValueError(
            f"{opened.path} has a fixed batch of {opened.fixed_batch}, so no other can be timed. "
            "Export the model again with a dynamic batch axis."
        )

    batches: Sequence[int | None] = workload.batches or [None]
    engines = _Engines(opened, device, workload.precisions or opened.precisions, progress, detector_settings)
    results: list[dict[str, Any]] = []
    with _open_source(workload) as source:
        # Scoring is first, so that a dataset's faults are told early, and its memory is free again for the timing.
        accuracy = {} if data is None else _score(engines, batches[0], data, split, class_map, by_order)
        for detector in engines.detectors(batches):
            with detector:
                timed = _time(detector, source, workload, progress)
            results += [{**result, **accuracy.get(detector.precision, {})} for result in timed]

    report: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "machine": describe_machine(),
        "workload": {
            "model": opened.path.resolve().name,
            "input_size": [opened.spec.input.height, opened.spec.input.width],
            "source": None if workload.source is None else source.label,
            "seconds": workload.seconds,
        },
        "results": results,
        "skipped": engines.skipped,
    }
    if workload.streams == "max":
        report["streams_that_fit"] = _streams_that_fit(results)
    if baseline is not None:
        report["against"] = changes = compare(report, baseline, max_regression)
        # With nothing to compare, a gate that passed would be no gate.
        unchecked = max_regression is not None and bool(engines.skipped or not changes)
        report["regressed"] = unchecked or any(change["regressed"] for change in changes)
    if out is not None:
        _save(report, out, overwrite)
    return report


@dataclass
class _Engines:
    """A bundle's detectors, one at a time. One that does not build is `skipped`, unless it is the first."""

    bundle: Bundle
    device: str
    precisions: Sequence[str]
    progress: Progress
    settings: Mapping[str, Any]
    skipped: dict[str, str] = field(default_factory=dict)  # its label → why

    def detectors(self, batches: Sequence[int | None]) -> Iterator[Detector]:
        for number, (precision, batch) in enumerate(dict.fromkeys(product(self.precisions, batches))):
            if (name := label({"precision": precision, "batch": batch or 1, "streams": None})) in self.skipped:
                continue
            try:
                yield open_detector(self.bundle, self.device, precision, self.progress, batch=batch, **self.settings)
            except BuildError as error:
                if not number:
                    raise
                self.skipped[name] = str(error)


@contextmanager
def _open_source(workload: Workload) -> Iterator[Source]:
    options = {name: value for name, value in workload.source_options.items() if value is not None}
    if workload.source is not None:
        sources = parse_sources([workload.source], **options)
        if len(sources) != 1:
            raise InvalidValueError(f"--source lists {len(sources)} sources; expected one. --streams N plays N copies.")
        inputs_of(sources[0], 1 if workload.streams else None)  # a missing file is told before any engine is built
        yield sources[0]
        return
    made_up = Source("clip.mp4", **options)
    with tempfile.TemporaryDirectory() as folder:
        clip = write_clip(Path(folder), *made_up.frame_size or DEFAULT_FRAME_SIZE)
        yield replace(made_up, location=str(clip))


def _time(detector: Detector, source: Source, workload: Workload, progress: Progress) -> list[dict[str, Any]]:
    def with_streams(count: int | None) -> dict[str, Any]:
        return measure(detector, source, seconds=workload.seconds, streams=count, progress=progress)

    if workload.streams == "max":
        return find_most_streams(with_streams)
    return [with_streams(count) for count in dict.fromkeys(workload.streams)] or [with_streams(None)]


def _streams_that_fit(results: Sequence[dict[str, Any]]) -> dict[str, int]:
    fit: dict[str, int] = {}
    for result in results:
        name = label({**result, "streams": None})
        fit[name] = max(fit.get(name, 0), result["streams"] if result["keeps_up"] else 0)
    return fit


def _score(
    engines: _Engines,
    batch: int | None,
    data: str | os.PathLike[str],
    split: str | None,
    class_map: Mapping[str, str | None] | None,
    by_order: bool,
) -> dict[str, dict[str, float]]:
    """Each precision's mAP."""
    from lookonce_cli.workflows.eval import pair_classes
    from lookonce_data import EVAL_SETTINGS, evaluate, open_dataset

    accuracy: dict[str, dict[str, float]] = {}
    dataset = open_dataset(data, engines.progress)
    class_map = pair_classes(dataset, engines.bundle, class_map, by_order)
    for detector in engines.detectors([batch]):
        with detector:
            detector.configure(**EVAL_SETTINGS)
            scored = evaluate(detector, dataset, split, engines.progress, class_map=class_map)
        accuracy[detector.precision] = {"map50": scored.map50, "map50_95": scored.map50_95}
    return accuracy


def _save(report: dict[str, Any], out: Path, overwrite: bool) -> None:
    with atomic.new_folder(out, marker=REPORT, overwrite=overwrite) as draft:
        atomic.write_file(draft / REPORT, json.dumps(report, indent=2).encode() + b"\n")
        atomic.write_file(draft / "bench.md", to_markdown(report).encode(errors="backslashreplace"))
        if find_spec("matplotlib") is None:
            log.warning("There is no chart, since matplotlib is not installed. Run `pip install matplotlib`.")
            return
        from lookonce_benchmarks.chart import save_chart

        save_chart(report, draft / "bench.png")
