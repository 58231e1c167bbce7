"""The passes over the calibration pictures that give a `Quantiser` its scales and weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import cache

import numpy as np

from lookonce_export.int8.equalise import equalisable, equalise
from lookonce_export.int8.network import Network
from lookonce_export.int8.placement import scale_groups
from lookonce_export.int8.quantiser import Quantiser
from lookonce_export.int8.scales import Floats, Method, activation_scales
from lookonce_export.int8.statistics import Taps, channel_ranges, histograms
from lookonce_export.int8.store import Arrays, Store
from lookonce_export.int8.weights import Rounded, WeightFit, can_fit, round_plainly

Inputs = Callable[[str], Iterable[Floats]]
"""Starts a pass over the pictures, given its name for the progress bar."""


def fit_quantiser(network: Network, inputs: Inputs, method: Method, store: Store) -> Quantiser:
    """Equalise `network` in place, then measure it."""
    if uneven := equalisable(network):
        stage = "Measuring channels"
        equalise(
            network, store.arrays("ranges", lambda: channel_ranges(Taps(network.model, uneven).over(inputs(stage))))
        )

    groups = scale_groups(network)
    taps = cache(lambda: Taps(network.model, [tensor for group in groups for tensor in group]))

    def measure_scales() -> Arrays:
        found = histograms(taps().over(inputs("Measuring activations")), groups)
        return {
            group[0]: np.array(activation_scales(counts, method)) for group, counts in zip(groups, found, strict=True)
        }

    by_first = store.arrays("scales", measure_scales)
    scales = {tensor: by_first[group[0]].tolist() for group in groups for tensor in group}
    fitted = {name: layer for name, layer in network.layers.items() if can_fit(network, layer)}

    def measure_weights() -> Arrays:
        fits = {name: WeightFit(network, layer, scales[layer.source]) for name, layer in fitted.items()}
        for tensors in taps().over(inputs("Fitting weights")):
            for name, fit in fits.items():
                fit.add(tensors[fitted[name].source])
        return {f"{part}:{name}": array for name, fit in fits.items() for part, array in vars(fit.result()).items()}

    parts = store.arrays("weights", measure_weights)
    weights = {
        name: Rounded(*(parts[f"{part.name}:{name}"] for part in fields(Rounded)))
        if name in fitted
        else round_plainly(network.constant(layer.node.input[1]), layer.axis)
        for name, layer in network.layers.items()
    }
    return Quantiser(network, scales, weights)
