"""Which layers stay in float: rank them by their effect on the detections, then walk down the ranking."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from lookonce.progress import Progress
from lookonce.spec import ModelSpec
from lookonce_export.int8.agreement import Pairs, Reference, agreement_drop, find_reference, pair_up
from lookonce_export.int8.placement import scale_groups
from lookonce_export.int8.quantiser import Quantiser
from lookonce_export.int8.runner import Runner
from lookonce_export.int8.spool import Picture, Spool
from lookonce_export.int8.store import Arrays, Store

USEFUL_SHARE = 0.5  # of the multiply-adds: with less, converting to and from INT8 takes back what it gains

_RANKING_PICTURES = 8
_CURVE_PICTURES = 32
_LARGE_MACS = 4e9  # a model this large or larger is ranked on half as many pictures
_LAYER_COST = 0.003  # what a float layer costs in conversions, as if it had this share of the multiply-adds more
_TUNED_UNITS = 12
_NEGLIGIBLE_DROP = 0.01
_NEAR_TIE = 1.15
_REAL_GAIN = 0.75  # another scale has to cut the loss to this much; smaller gains are chance
# The user's scenes are not quite these pictures, so a margin is bought where it is cheap. Each is the share of the
# budget to get down to, and the share of the multiply-adds that has to stay INT8 meanwhile.
_MARGINS = ((1 / 2, 0.9), (1 / 8, 0.97))


@dataclass(frozen=True)
class Sensitivity:
    """What is lost when only these layers, which read one tensor, are INT8."""

    layers: tuple[str, ...]
    drop: float  # points of agreement
    mac_share: float


@dataclass(frozen=True)
class Point:
    """One mixed graph, on the trade-off curve."""

    int8_layers: tuple[str, ...]
    int8_mac_share: float
    drop: float  # points of agreement, on pictures that set the scales


class Search:
    """Measures trial graphs on some of the pictures that set the scales, and never sees the held-out ones."""

    def __init__(
        self,
        quantiser: Quantiser,
        spec: ModelSpec,
        spool: Spool,
        pictures: Sequence[Picture],
        store: Store,
        progress: Progress,
    ) -> None:
        self._spec, self._spool, self._pictures, self._store, self._progress = spec, spool, pictures, store, progress
        self._network = network = quantiser.network
        self.quantiser = quantiser
        ranking = store.arrays("ranking", self._rank)
        self.quantiser = replace(quantiser, choices=dict(zip(quantiser.scales, ranking["choices"], strict=True)))
        units = zip(network.units(), ranking["drops"].tolist(), strict=True)
        self.sensitivities = [Sensitivity(layers, drop, network.mac_share(layers)) for layers, drop in units]
        """In running order."""

    def curve(self, max_drop: float | None = None) -> list[Point]:
        """Useful graphs with ever more layers in float, until one is well inside the budget, if there is one."""
        ranked = sorted(self.sensitivities, key=lambda unit: -unit.drop / (unit.mac_share + _LAYER_COST))
        options = [tuple(name for unit in ranked[kept:] for name in unit.layers) for kept in range(len(ranked))]
        stops = _stops([self._network.mac_share(layers) for layers in options])
        points: list[Point] = []
        for done, kept in enumerate(stops):
            self._progress("Trying mixed graphs", done, len(stops))
            drop = self._store.number(f"curve {kept}", partial(self._drop, self.quantiser, options[kept], False))
            points.append(Point(options[kept], self._network.mac_share(options[kept]), drop))
            spent, least_share = _MARGINS[-1]
            enough = spent if points[-1].int8_mac_share >= least_share else 1 / 4  # a quarter leaves a fall-back
            if max_drop is not None and drop <= max_drop * enough and done >= 2:  # three points show a slope
                break
        return points

    def _rank(self) -> Arrays:
        units, quantiser = self._network.units(), self._widest_good_scales()
        drops = []
        for done, layers in enumerate(units):
            self._progress("Ranking layers", done, len(units))
            drops.append(self._drop(quantiser, layers))

        group_of = {tensor: tuple(group) for group in scale_groups(self._network) for tensor in group}
        groups = [group_of[self._network.layers[layers[0]].source] for layers in units]
        ranked = np.argsort(np.negative(drops), kind="stable")[:_TUNED_UNITS]
        worst = dict.fromkeys(groups[index] for index in ranked if drops[index] > _NEGLIGIBLE_DROP)
        for done, group in enumerate(worst):
            self._progress("Tuning scales", done, len(worst))
            members = [index for index, own in enumerate(groups) if own == group]
            for choice in sorted(set(range(len(quantiser.scales[group[0]]))) - {quantiser.choices[group[0]]}):
                other = replace(quantiser, choices={**quantiser.choices, **dict.fromkeys(group, choice)})
                tried = [self._drop(other, units[index]) for index in members]
                if sum(tried) < _REAL_GAIN * sum(drops[index] for index in members):
                    quantiser = other
                    for index, drop in zip(members, tried, strict=True):
                        drops[index] = drop
        return {"drops": np.array(drops), "choices": np.array([quantiser.choices[t] for t in quantiser.scales])}

    def _widest_good_scales(self) -> Quantiser:
        """The same choice for every tensor, to start from. In a near tie, the one that clips least.

        Rounding errors cancel over many boxes. Clipping errors all point one way, which agreement underrates.
        """
        scales = self.quantiser.scales
        count = max(map(len, scales.values()))
        options = [replace(self.quantiser, choices=dict.fromkeys(scales, choice)) for choice in range(count)]
        drops = [self._drop(option, self._network.layers, quickly=False) for option in options]
        return [option for option, drop in zip(options, drops, strict=True) if drop <= _NEAR_TIE * min(drops)][-1]

    def _drop(self, quantiser: Quantiser, layers: Collection[str], quickly: bool = True) -> float:
        runner = Runner(quantiser.trial_graph(layers))
        examples = self._examples[:_CURVE_PICTURES]
        if quickly:
            examples = examples[: _RANKING_PICTURES // (2 if self._network.total_macs >= _LARGE_MACS else 1)]
        pairs = [
            pair_up(self._spec, reference, runner(self._spool.input(picture)), number)
            for number, (picture, reference) in enumerate(examples)
        ]
        return max(0.0, agreement_drop(Pairs.join(pairs)))

    @cached_property
    def _examples(self) -> list[tuple[Picture, Reference]]:
        """The half of the pictures with more to detect comes first, since a trial sees only the first few."""
        runner = Runner(self._network.model.SerializeToString())
        inputs = self._spool.inputs(self._pictures, "Running the float model", self._progress)
        references = [find_reference(self._spec, runner(values)) for values in inputs]
        objects = np.array([reference.score.sum() for reference in references])
        order = np.argsort((objects < np.median(objects)).astype(int) + (objects < objects.max() / 20), kind="stable")
        return [(self._pictures[index], references[index]) for index in order]


def choose(curve: Sequence[Point], max_drop: float) -> int:
    """The first point inside the budget; or a later one, for a margin, while that costs few multiply-adds."""
    chosen = next((index for index, point in enumerate(curve) if point.drop <= max_drop), len(curve) - 1)
    for spent, least_share in _MARGINS:
        cheap = [index for index in range(chosen, len(curve)) if curve[index].int8_mac_share >= least_share]
        losses = [max(curve[index].drop, spent * max_drop) for index in cheap]
        chosen = cheap[losses.index(min(losses))] if cheap else chosen
    return chosen


def _stops(shares: Sequence[float]) -> list[int]:
    """How many units to keep in float at each point of the curve. Neighbours differ too little to try them all."""
    stops: list[int] = []
    for kept, (share, following) in enumerate(zip(shares, [*shares[1:], 0], strict=True)):
        if share < USEFUL_SHARE and stops:
            break
        is_last = any(share >= bar > following for bar in (USEFUL_SHARE, *(bar for _, bar in _MARGINS)))
        if not stops or is_last or kept >= 1.4 * stops[-1] or share <= shares[stops[-1]] - 0.05:
            stops.append(kept)
    return stops
