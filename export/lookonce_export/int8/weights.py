"""INT8 weights and a bias that keep a layer's output closest to the float layer's, on the calibration pictures.

Weights are rounded one input at a time, and those not yet rounded make up for each error, as far as the inputs'
covariance allows (GPTQ; Frantar and others, 2022). The bias then takes back the mean error of weights and inputs
together, which is seldom zero: small activations all round to 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce_export.graph import attribute
from lookonce_export.int8.network import Layer, Network
from lookonce_export.int8.scales import LEVELS, Floats, rounded, weight_scales

_PATCHES = (16, 128)  # the fewest and the most from each picture
_PATCH_VALUES = 2**16  # between those, as many as hold this many values
_WIDEST_FIT = 640  # inputs to one output. The work grows as its square, and wide layers average their errors out.
_PATCHES_AN_INPUT = 4  # with fewer, a fit would learn the calibration pictures
_DAMPING = 0.01  # of the inputs' mean variance


@dataclass(frozen=True)
class Rounded:
    """A layer's weight is `levels` × `scales`. `shifts` has a row for each input scale, to add to the bias."""

    levels: NDArray[np.int8]
    scales: Floats
    shifts: Floats  # with no rows where the bias cannot be changed


def round_plainly(weight: Floats, axis: int) -> Rounded:
    scales = weight_scales(weight, axis)
    return Rounded(_levels(weight / scales), scales, np.empty(0, np.float32))


def can_fit(network: Network, layer: Layer) -> bool:
    """Whether it is a 2-D convolution or a plain Gemm, with a bias that can be changed or none."""
    node = layer.node
    if node.op_type == "Gemm":
        usual = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
    else:
        usual = node.op_type == "Conv" and len(network.shapes[layer.source]) == 4
    return usual and all(name in network.constants for name in node.input[2:] if name)


class WeightFit:
    """Gathers one layer's moments, a picture at a time, and then rounds its weights."""

    def __init__(self, network: Network, layer: Layer, input_scales: Sequence[float]) -> None:
        self._network, self._layer, self._input_scales = network, layer, input_scales
        dims = network.constants[layer.node.input[1]].dims
        groups, inputs = layer.groups, math.prod(dims) // dims[layer.axis]
        self._kernel = tuple(dims[2:])
        self._random = np.random.default_rng(0)
        self._count = 0
        self._centre = np.zeros((groups, inputs, 1), np.float32)
        self._sums = np.zeros((1 + len(input_scales), groups, inputs))  # of the patches: exact, then at each scale
        self._products = np.zeros((groups, inputs, inputs)) if inputs <= _WIDEST_FIT else None

    def add(self, source: Floats) -> None:
        """`source` is the layer's input in the float model, for one picture."""
        patches = self._patches(source).reshape(*self._sums.shape[1:], -1)
        self._count += patches.shape[-1]
        for total, scale in zip(self._sums, (None, *self._input_scales), strict=True):
            total += (rounded(patches, np.float32(scale)) if scale else patches).sum(axis=-1)
        if self._products is not None:
            # About the first picture's mean: in float32, a large constant input would drown its own variance.
            if self._count == patches.shape[-1]:
                self._centre = patches.mean(axis=-1, keepdims=True)
            centred = patches - self._centre
            self._products += centred @ centred.swapaxes(1, 2)

    def result(self) -> Rounded:
        layer = self._layer
        weight = np.moveaxis(self._network.constant(layer.node.input[1]), layer.axis, 0)
        scales = weight_scales(weight, 0)
        means = (self._sums / self._count)[..., None]  # each (groups, inputs, 1)
        inputs = means.shape[2]
        row_scales = scales.reshape(layer.groups, -1, 1)
        steps = weight.reshape(layer.groups, -1, inputs) / row_scales  # (groups, outputs, inputs)
        if self._products is not None and self._count >= _PATCHES_AN_INPUT * inputs:
            offset = means[0] - self._centre
            covariance = self._products / self._count - offset @ offset.swapaxes(1, 2)
            levels = _round_in_turn(steps, covariance, input_noise=self._input_scales[0] ** 2 / 12)
        else:
            levels = _levels(steps)
        exact, *coarse = means.astype(np.float32)
        shifts = np.stack([(row_scales * (steps @ exact - levels @ mean)).ravel() for mean in coarse])
        return Rounded(
            np.moveaxis(levels.reshape(weight.shape), 0, layer.axis), np.moveaxis(scales, 0, layer.axis), shifts
        )

    def _patches(self, source: Floats) -> Floats:
        """(channels, kernel height, kernel width, patches): what the layer reads for some of its outputs."""
        if not self._kernel:
            return source
        node = self._layer.node
        grid = self._network.shapes[node.output[0]][2:]
        count = min(int(np.clip(_PATCH_VALUES // self._centre.size, *_PATCHES)), math.prod(grid))
        chosen = self._random.choice(math.prod(grid), count, replace=False)
        strides, dilations = attribute(node, "strides", (1, 1)), attribute(node, "dilations", (1, 1))
        pads = attribute(node, "pads", (0, 0))
        y, x = (
            at * strides[axis] - pads[axis] + np.arange(self._kernel[axis])[:, None] * dilations[axis]
            for axis, at in enumerate(np.unravel_index(np.sort(chosen), grid))
        )
        y, x = y[:, None], x[None]
        channels, height, width = source.shape
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        patches: Floats = source.reshape(channels, -1).take((y * width + x) * inside, axis=1) * inside
        return patches


def _round_in_turn(steps: Floats, covariance: NDArray[np.float64], input_noise: float) -> NDArray[np.int8]:
    inputs = steps.shape[-1]
    damping = _DAMPING * covariance.diagonal(axis1=1, axis2=2).mean(axis=1).clip(0) + input_noise
    inverse = np.linalg.inv(covariance + damping[:, None, None] * np.eye(inputs))
    spread = np.linalg.cholesky((inverse + inverse.swapaxes(1, 2)) / 2)
    spread /= spread.diagonal(axis1=1, axis2=2)[:, None]
    levels, errors = np.empty(steps.shape, np.int8), np.empty(steps.shape)
    for index in range(inputs):
        column = steps[..., index] - (errors[..., :index] @ spread[:, index, :index, None])[..., 0]
        levels[..., index] = _levels(column)
        errors[..., index] = column - levels[..., index]
    return levels


def _levels(steps: NDArray[np.floating[Any]]) -> NDArray[np.int8]:
    levels: NDArray[np.int8] = np.rint(steps).clip(-LEVELS, LEVELS).astype(np.int8)
    return levels
