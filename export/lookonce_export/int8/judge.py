"""What the shipped graph loses on the held-out pictures, and whether that is inside the budget."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lookonce.bundle import Bundle
from lookonce.detections import Detections
from lookonce.postprocess import postprocess
from lookonce.progress import Progress
from lookonce.selection import Selection
from lookonce_data import EVAL_SETTINGS, ClassScore, Sample, Scores, score_detections
from lookonce_data.scores import unique_names
from lookonce_export.int8.agreement import Pairs, Reference, agreement_drop, agreement_drops, find_reference, pair_up
from lookonce_export.int8.bootstrap import interval, resample, resampled_map
from lookonce_export.int8.runner import Runner
from lookonce_export.int8.spool import Picture, Spool
from lookonce_export.int8.store import Store

Measure = Literal["map50_95", "agreement"]

# With less than this to go on, a small loss says nothing: an empty road agrees perfectly.
FEWEST_DETECTIONS = 50
FEWEST_PICTURES = 10
FEWEST_STRETCHES = 5
SURE_SCORE = 0.25  # a detection that counts towards those, unless the model's own threshold is lower

_CLASS_OBJECTS = 10  # a class with fewer is not named the worst: one box would decide it
_PESSIMISM = 2  # agreement tends to overstate the loss, so labels may overrule it up to this factor


@dataclass(frozen=True)
class Loss:
    """Points of mAP50-95 lost on some pictures: against their labels, or expected from agreement."""

    measure: Measure
    drop: float
    interval: tuple[float, float]  # 95%, from a paired bootstrap
    pictures: int
    detections: int  # of the float model, above SURE_SCORE
    enough: bool  # whether there are enough of those to tell


@dataclass(frozen=True)
class Evidence:
    """Everything measured on the held-out pictures. Lists run parallel to `pictures`."""

    pictures: Sequence[Picture]
    before: Sequence[Detections]
    after: Sequence[Detections]
    pairs: Pairs
    agreement: Loss  # on every picture
    labelled: Loss | None
    unlabelled: Loss | None  # agreement, on the pictures that have no labels
    scores: tuple[Scores, Scores] | None  # before and after, on the labelled pictures
    by_source: Mapping[str, tuple[Measure, float]]
    by_class: Mapping[str, float]  # by the headline's measure, for the classes with enough objects

    @property
    def headline(self) -> Loss:
        return self.labelled if self.labelled and self.labelled.enough else self.agreement

    def within(self, max_drop: float) -> bool | None:
        """None where the pictures cannot tell."""
        loss = self.headline
        if not loss.enough:
            return None
        if loss.measure == "agreement":
            return loss.drop <= max_drop
        if self.unlabelled and self.unlabelled.enough and self.unlabelled.drop > max_drop:
            return False
        low, high = loss.interval
        if loss.drop <= max_drop:
            # Lucky labels must not pass a graph whose detections have plainly changed.
            return high <= max_drop or self.agreement.drop <= _PESSIMISM * max_drop
        return None if low <= max_drop and self.agreement.drop <= max_drop else False


class Judge:
    """Runs graphs as `lookonce eval` does on the CPU, against the bundle's own FP32 graph."""

    def __init__(
        self, bundle: Bundle, spool: Spool, pictures: Sequence[Picture], store: Store, progress: Progress
    ) -> None:
        self._spec = spec = bundle.spec
        self._spool, self._pictures, self._store, self._progress = spool, pictures, store, progress
        self._before, rows = self._run(
            bundle.read_graph("fp32"), "FP32", lambda output, _: find_reference(spec, output)
        )
        self._references = [Reference(*row) for row in rows]
        self._sure = np.array([(found.score > min(SURE_SCORE, spec.score)).sum() for found in self._references])

    def __call__(self, graph: bytes) -> Evidence:
        pictures = self._pictures
        after, rows = self._run(
            graph, "INT8", lambda output, number: pair_up(self._spec, self._references[number], output, number)
        )
        pairs = Pairs.join([Pairs(*row) for row in rows])

        everything = range(len(pictures))
        scores = self._scores(everything, after)
        labelled = [number for number in everything if scores and pictures[number].origin.sample]
        unlabelled = [number for number in everything if number not in labelled]
        agreement = self._agreement(everything, pairs)
        measured = scores and self._measured(labelled, after, _drop(*scores))
        if scores and measured and measured.enough:
            was, now = (found.per_class for found in scores)
            by_class = {name: _drop(was[name], now[name]) for name in was if was[name].boxes >= _CLASS_OBJECTS}
        else:
            by_class = self._class_agreement(pairs)
        return Evidence(
            pictures,
            self._before,
            after,
            pairs,
            agreement,
            measured,
            self._agreement(unlabelled, pairs) if labelled and unlabelled else None,
            scores,
            self._by_source(after, pairs),
            by_class,
        )

    def _run(
        self, graph: bytes, name: str, note: Callable[[NDArray[Any], int], Reference | Pairs]
    ) -> tuple[list[Detections], list[list[NDArray[Any]]]]:
        """Each picture's detections, and the fields of what `note` makes of its output and number."""
        spec, pictures = self._spec, self._pictures

        def measure() -> Iterator[list[NDArray[Any]]]:
            runner, selection = Runner(graph), Selection.of(spec, **EVAL_SETTINGS)
            for number, values in enumerate(self._spool.inputs(pictures, f"Judging {name}", self._progress)):
                output = runner(values)
                found = postprocess(spec, output, pictures[number].at, selection)
                yield [found.xyxy, found.confidence, found.class_id, *vars(note(output, number)).values()]

        key = hashlib.sha256(graph)
        key.update(repr([(picture.digest, picture.at) for picture in pictures]).encode())
        rows = self._store.rows(key.hexdigest(), measure)
        return [Detections(row[0], row[1], row[2], spec.class_names) for row in rows], [row[3:] for row in rows]

    def _samples(self, numbers: Sequence[int]) -> dict[int, Sample]:
        return {number: sample for number in numbers if (sample := self._pictures[number].origin.sample)}

    def _scores(self, numbers: Sequence[int], after: Sequence[Detections]) -> tuple[Scores, Scores] | None:
        samples = self._samples(numbers)
        if not any(sample.counted.any() for sample in samples.values()):
            return None
        was, now = (
            score_detections(list(samples.values()), [found[number] for number in samples], self._spec.class_names)
            for found in (self._before, after)
        )
        return was, now

    def _measured(self, numbers: Sequence[int], after: Sequence[Detections], drop: float) -> Loss:
        samples, repeats = list(self._samples(numbers).values()), resample(self._stretches(numbers))
        was, now = (
            resampled_map(samples, [found[number] for number in numbers], self._spec.class_names, repeats)
            for found in (self._before, after)
        )
        boxes = sum(int(sample.counted.sum()) for sample in samples)
        return self._loss("map50_95", drop, interval(100 * (was - now)), numbers, boxes >= FEWEST_DETECTIONS)

    def _agreement(self, numbers: Sequence[int], pairs: Pairs) -> Loss:
        own = pairs[np.isin(pairs.picture, numbers)]
        repeats = resample(self._stretches(numbers))
        placed = np.zeros((len(repeats), len(self._pictures)), np.float32)
        placed[:, list(numbers)] = repeats
        return self._loss("agreement", agreement_drop(own), interval(agreement_drops(own, placed)), numbers, True)

    def _loss(
        self, measure: Measure, drop: float, bounds: tuple[float, float], numbers: Sequence[int], enough: bool
    ) -> Loss:
        busy = [number for number in numbers if self._sure[number]]
        detections = int(self._sure[busy].sum())
        enough &= detections >= FEWEST_DETECTIONS and len(busy) >= FEWEST_PICTURES
        enough &= len(set(self._stretches(busy))) >= FEWEST_STRETCHES
        return Loss(measure, drop, bounds, len(numbers), detections, enough)

    def _stretches(self, numbers: Sequence[int]) -> list[tuple[str, int]]:
        origins = (self._pictures[number].origin for number in numbers)
        return [(origin.source, origin.stretch) for origin in origins]

    def _class_agreement(self, pairs: Pairs) -> dict[str, float]:
        names = unique_names(self._spec.class_names)
        common = np.flatnonzero(np.bincount(pairs.class_id, pairs.before) >= _CLASS_OBJECTS)
        return {names[class_id]: agreement_drop(pairs[pairs.class_id == class_id]) for class_id in common}

    def _by_source(self, after: Sequence[Detections], pairs: Pairs) -> dict[str, tuple[Measure, float]]:
        found: dict[str, tuple[Measure, float]] = {}
        for source in dict.fromkeys(picture.origin.source for picture in self._pictures):
            numbers = [number for number, picture in enumerate(self._pictures) if picture.origin.source == source]
            if scores := self._scores(numbers, after):
                found[source] = "map50_95", _drop(*scores)
            elif self._sure[numbers].any():
                found[source] = "agreement", agreement_drop(pairs[np.isin(pairs.picture, numbers)])
        return found


def _drop(before: Scores | ClassScore, after: Scores | ClassScore) -> float:
    return 100 * (before.map50_95 - after.map50_95)
