"""From a tensor's values to its INT8 scale: min-max, percentile, entropy and least squared error."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

Method = Literal["auto", "mse", "entropy", "percentile", "minmax"]
METHODS: tuple[Method, ...] = get_args(Method)

Floats = NDArray[np.float32]
Histogram = NDArray[np.float64]

LEVELS = 127
PERCENTILE = 99.999
BINS = 2**15

# A bin is the top 16 bits of a float32's magnitude. Such bins are under 0.8% wide and cover every number,
# so a histogram needs no first pass to find its range, and two histograms join by addition.
_EDGES = (np.arange(BINS, dtype=np.uint32) << 16).view(np.float32)
_FINITE_BINS = int(np.isfinite(_EDGES).sum())
_FP16 = np.finfo(np.float16)


def histogram(values: Floats) -> Histogram:
    """How many of the values' magnitudes fall in each of `BINS` bins."""
    bins = (np.ascontiguousarray(values).view(np.uint32).ravel() >> 16) & (BINS - 1)
    return np.bincount(bins, minlength=BINS).astype(np.float64)


def storable(scale: Any) -> Floats:
    """The nearest normal FP16 number: the shipped graph holds it exactly, and no GPU flushes it to zero."""
    return np.asarray(np.clip(scale, float(_FP16.tiny), float(_FP16.max))).astype(np.float16).astype(np.float32)


def rounded(values: Floats, scale: Any) -> Floats:
    """What QuantizeLinear and then DequantizeLinear make of the values."""
    result: Floats = np.rint(values / scale).clip(-LEVELS - 1, LEVELS) * scale
    return result


def activation_scales(counts: Histogram, method: Method) -> list[float]:
    """The scales to choose from for a tensor with this `histogram`, the likeliest first. Only `auto` gives several.

    Squared error counts every value alike, but a rare large one may be the object itself. So `auto` also offers
    scales that clip less, and the detections decide.
    """
    if method != "auto":
        return [_activation_scale(counts, method)]
    narrow, wide = _activation_scale(counts, "mse"), _activation_scale(counts, "minmax")
    return [narrow, float(storable((narrow * wide) ** 0.5)), wide]


def _activation_scale(counts: Histogram, method: Method) -> float:
    used = np.flatnonzero(counts[1 : _FINITE_BINS - 1]) + 1  # zeros are exact at any scale
    if not len(used):
        return 1.0
    magnitudes, weights = (_EDGES[used].astype(np.float64) + _EDGES[used + 1]) / 2, counts[used]
    limit = float(_EDGES[used[-1] + 1])
    if method == "percentile":
        limit = magnitudes[np.searchsorted(weights.cumsum(), weights.sum() * PERCENTILE / 100)]
    elif method == "mse":
        limit = _least_squares_limit(magnitudes, weights, limit)
    elif method == "entropy":
        limit = _least_divergence_limit(magnitudes, weights, limit)
    return float(storable(limit / LEVELS))


def weight_scales(weight: Floats, axis: int) -> Floats:
    """A scale for each channel along `axis`, shaped to divide `weight`. No weight is clipped."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    return storable(np.abs(weight).max(axis=others, keepdims=True) / LEVELS)


def _least_squares_limit(magnitudes: Histogram, weights: Histogram, largest: float) -> float:
    limits = largest * np.geomspace(1, 1 / 64, 97)[:, None]
    step = limits / LEVELS
    # Bins are wider than a step near the limit, so rounding error is taken as uniform, not from bin centres.
    inside = np.where(magnitudes < step / 2, magnitudes**2, step**2 / 12)
    errors = np.where(magnitudes > limits, (magnitudes - limits) ** 2 + step**2 / 12, inside)
    return float(limits[(errors @ weights).argmin(), 0])


def _least_divergence_limit(magnitudes: Histogram, weights: Histogram, largest: float) -> float:
    """TensorRT's rule: the limit whose 128 levels lose least information (Kullback-Leibler) about 2,048 bins."""
    levels, bins = LEVELS + 1, 2048
    even = np.diff(np.interp(np.linspace(0, largest, bins + 1), magnitudes, weights.cumsum(), left=0))
    # Constant regions, such as a letterbox's padding, make spikes that would decide the result alone.
    even = np.minimum(even, 4 * np.median(np.lib.stride_tricks.sliding_window_view(np.pad(even, 4, "reflect"), 9), 1))
    even += 1e-9

    def divergence(kept: int) -> float:
        clipped = even[:kept].copy()
        clipped[-1] += even[kept:].sum()
        coarse = even[:kept].reshape(levels, -1).mean(axis=1).repeat(kept // levels)
        clipped, coarse = clipped / clipped.sum(), coarse / coarse.sum()
        return float(clipped @ np.log(clipped / coarse))

    return largest * min(range(bins, levels, -levels), key=divergence) / bins
