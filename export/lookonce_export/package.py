"""From an FP32 graph and its description to a bundle, with each graph checked before it is kept."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto

from lookonce.bundle import Bundle
from lookonce.cpu import open_session
from lookonce.errors import LookonceError
from lookonce.postprocess import Floats, as_rows
from lookonce.progress import Progress, silent
from lookonce.spec import ModelSpec, Precision
from lookonce_export.half import out_of_range_nodes, to_fp16
from lookonce_export.probe import probe_fault
from lookonce_export.scenes import extremes, scenes

log = logging.getLogger(__name__)

_FP32_TOLERANCE = 0.002  # of any value, as a share of the largest of its kind
_SMALLEST_SCALE = 0.001  # ONNX Runtime's sigmoid is an approximation, too coarse to compare scores below this
_SURE_MARGIN = 1.5  # rounding cannot push a row out of a top-k list if its score is this many times the last one's
_STEPS = 4


@dataclass(frozen=True)
class Candidate:
    """A model on its way into a bundle."""

    model: ModelProto  # FP32, and tidy
    spec: ModelSpec
    reference: Callable[[Floats], NDArray[Any]]  # the model as its maker runs it, on a batch
    reference_precision: Precision = "fp32"  # how coarsely `reference` rounds
    fixed_batch: int | None = None
    quantised: ModelProto | None = None  # the INT8 graph, where the model came with scales
    origin: Mapping[str, Any] = field(default_factory=dict)
    accuracy: Mapping[str, Any] = field(default_factory=dict)


def write_bundle(candidate: Candidate, out: Path, *, overwrite: bool = False, progress: Progress = silent) -> Bundle:
    """Check the FP32 graph against its reference, derive and check the FP16 graph, and write the bundle.

    Raises:
        LookonceError: If the FP32 graph does not give the reference's output.
    """
    spec = candidate.spec
    batch = scenes(spec.input, candidate.fixed_batch or 2)  # two pictures show a graph that mixes up its batch

    progress("Exporting", 0, _STEPS)
    graphs: dict[Precision, bytes] = {"fp32": candidate.model.SerializeToString()}
    output = run_graph(graphs["fp32"], batch)
    if not np.isfinite(output).all():
        raise LookonceError("The model's output has NaN or infinite values, so its weights are broken. Train it again.")
    expected = candidate.reference(batch)
    _require_faithful("FP32", _fault(spec, candidate.reference_precision, output, expected))
    if candidate.quantised:
        graphs["int8"] = candidate.quantised.SerializeToString()
        _require_faithful("INT8", _fault(spec, "int8", run_graph(graphs["int8"], batch), expected))

    progress("Exporting", 1, _STEPS)
    harsh = (np.repeat(picture[None], candidate.fixed_batch or 1, axis=0) for picture in extremes(spec.input))
    keep_fp32 = out_of_range_nodes(candidate.model, [batch, *harsh])
    if keep_fp32:
        log.info("%d nodes have values outside FP16's range, so they stay FP32 in the FP16 graph.", len(keep_fp32))

    progress("Exporting", 2, _STEPS)
    graphs["fp16"] = to_fp16(candidate.model, keep_fp32).SerializeToString()
    if fault := _fault(spec, "fp16", run_graph(graphs["fp16"], batch), output):
        log.warning("The bundle gets no FP16 graph, because %s. It will run in FP32.", fault)
        del graphs["fp16"]

    progress("Exporting", 3, _STEPS)
    return Bundle.create(
        out,
        spec,
        graphs,
        (batch[:1], output[:1]),
        fixed_batch=candidate.fixed_batch,
        origin={**candidate.origin, "kept_fp32": sorted(keep_fp32)},
        accuracy=candidate.accuracy,
        calibration={"source": "model", "within_budget": None} if candidate.quantised else None,
        overwrite=overwrite,
    )


def run_graph(graph: bytes, batch: Floats) -> Floats:
    """The first output of a serialised model whose input is FP32 or FP16."""
    session = open_session(graph)
    source = session.get_inputs()[0]
    feed = batch.astype(np.float16) if source.type == "tensor(float16)" else batch
    return np.asarray(session.run(None, {source.name: feed})[0], np.float32)


def _require_faithful(name: str, fault: str | None) -> None:
    if fault:
        raise LookonceError(
            f"The {name} graph does not match the model that it came from: {fault}. Nothing was written. "
            "Please report this, with how the model was made."
        )


def _fault(spec: ModelSpec, precision: Precision, output: Floats, expected: Floats) -> str | None:
    """What is wrong with a batch's output. Below FP32, a graph is held to what `build` asks of its engine."""
    if output.shape != expected.shape or output.shape[1:] != spec.output_shape:
        return f"its output has shape {output.shape}, not {(len(expected), *spec.output_shape)}"
    for found, wanted in zip(output, expected, strict=True):
        if precision != "fp32":
            if fault := probe_fault(spec, precision, found, wanted):
                return fault
        elif not (error := _largest_error(spec, found, wanted)) <= _FP32_TOLERANCE:
            return f"a value is off by {error:.2%}, where FP32 may be off by {_FP32_TOLERANCE:.2%}"
    return None


def _largest_error(spec: ModelSpec, found: Floats, wanted: Floats) -> float:
    """Rounding may reorder an end-to-end head's rows, or flip the class between equal scores. Neither counts."""
    if spec.output.layout == "cells":
        return _error(found, wanted)
    found, wanted = as_rows(spec, found), as_rows(spec, wanted)
    if not spec.output.nms:
        sure = wanted[wanted[:, 4] > wanted[:, 4].min() * _SURE_MARGIN, :4]
        nearest = [np.abs(found[:, :4] - box).max(axis=1).argmin() for box in sure]
        return max(_error(np.sort(found[:, 4]), np.sort(wanted[:, 4])), _error(found[nearest, :4], sure))
    scores = slice(4, 5 if spec.output.layout == "labelled" else None)
    return max(_error(found[:, :4], wanted[:, :4]), _error(found[:, scores], wanted[:, scores]))


def _error(found: Floats, wanted: Floats) -> float:
    return float(np.abs(found - wanted).max(initial=0) / np.abs(wanted).max(initial=_SMALLEST_SCALE))
