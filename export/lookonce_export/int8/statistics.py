"""What a network's activations look like on the calibration pictures, in memory that their number does not change."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import onnx

from lookonce_export.graph import with_outputs
from lookonce_export.int8.runner import Runner
from lookonce_export.int8.scales import BINS, Floats, Histogram, histogram

_SAMPLED_VALUES = 2**15  # of a tensor in one picture; counting them all would take longer than the network does


class Taps:
    """Shows some of a model's tensors."""

    def __init__(self, model: onnx.ModelProto, tensors: Collection[str]) -> None:
        self._tensors = list(tensors)
        self._runner = Runner(with_outputs(model.SerializeToString(), tensors))

    def over(self, inputs: Iterable[Floats]) -> Iterator[dict[str, Floats]]:
        """For each input in turn, the tensors without their batch axis."""
        for picture in inputs:
            found = zip(self._tensors, self._runner.run(picture, self._tensors), strict=True)
            yield {name: values[0] for name, values in found}


def channel_ranges(pictures: Iterable[Mapping[str, Floats]]) -> dict[str, Floats]:
    """Each channel's largest magnitude."""
    ranges: dict[str, Floats] = {}
    for tensors in pictures:
        for name, values in tensors.items():
            ranges[name] = np.maximum(ranges.get(name, 0), np.abs(values).reshape(len(values), -1).max(axis=1))
    return ranges


def histograms(pictures: Iterable[Mapping[str, Floats]], groups: Collection[Collection[str]]) -> list[Histogram]:
    """One for each group of tensors."""
    found = [np.zeros(BINS) for _ in groups]
    for number, tensors in enumerate(pictures):
        for counts, group in zip(found, groups, strict=True):
            for name in group:
                values = tensors[name].reshape(len(tensors[name]), -1)
                sample = _sample(values, number)
                # The few largest values decide where to clip, so those are all counted.
                magnitudes = np.abs(values)
                tail_from = np.float32(magnitudes.max() / 2)
                counts += histogram(sample[np.abs(sample) < tail_from]) * (values.size / sample.size)
                counts += histogram(values[magnitudes >= tail_from])
    return found


def _sample(values: Floats, number: int) -> Floats:
    """Every channel at some of the positions, which differ from one picture to the next."""
    positions = values.shape[1]
    step = min(positions, max(1, values.size // _SAMPLED_VALUES))
    while math.gcd(step, positions) > 1:  # or it would keep to a few columns
        step -= 1
    return np.ascontiguousarray(values[:, number % step :: step])
