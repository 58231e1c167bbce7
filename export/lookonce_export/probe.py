"""Tells an engine that rounds differently from one that is broken, by its output for the bundle's probe."""

from __future__ import annotations

import numpy as np

from lookonce.postprocess import Floats, as_rows
from lookonce.spec import ModelSpec, Precision

# A probe is unlike any picture that INT8 was calibrated on, so INT8's limit catches only gross faults.
# FP32's leaves room for TF32 arithmetic, which TensorRT uses by default.
_TOLERANCE = {"fp32": 0.02, "fp16": 0.05, "int8": 0.75}
_SMALLEST_SCORE_SCALE = 0.1  # a probe's scores are mostly near zero, where a relative error means nothing


def probe_fault(spec: ModelSpec, precision: Precision, output: Floats, expected: Floats) -> str | None:
    """What is wrong with one picture's `output`, given the FP32 graph's; None if it is close enough."""
    if (np.isfinite(expected) & ~np.isfinite(output)).any():
        return "its output has NaN or infinite values, as after an overflow"
    found, wanted = as_rows(spec, output), as_rows(spec, expected)
    if spec.output.nms:
        scores = slice(4, 5 if spec.output.layout == "labelled" else None)
        parts = [("boxes", found[:, :4], wanted[:, :4]), ("scores", found[:, scores], wanted[:, scores])]
    else:  # an end-to-end head picks its rows by score, so near ties pick other boxes
        parts = [("scores", np.sort(found[:, 4]), np.sort(wanted[:, 4]))]
    for name, values, reference in parts:
        error = _rms(values - reference) / max(_rms(reference), _SMALLEST_SCORE_SCALE)
        if error > _TOLERANCE[precision]:
            return f"its {name} are off by {error:.0%}, where {precision} may be off by {_TOLERANCE[precision]:.0%}"
    return None


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(np.where(np.isfinite(values), values, 0), dtype=np.float64))))
