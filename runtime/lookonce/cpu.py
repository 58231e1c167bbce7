"""The CPU path: ONNX Runtime between the reference preprocess and postprocess."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from lookonce.backend import Pending
from lookonce.bundle import Bundle
from lookonce.detections import Detections
from lookonce.errors import LookonceError
from lookonce.frames import Frame, Pixels
from lookonce.postprocess import postprocess
from lookonce.preprocess import preprocess
from lookonce.selection import Selection
from lookonce.spec import Precision


def open_session(graph: bytes) -> Any:
    """An ONNX Runtime session on the CPU, which computes what the graph says."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Its INT8 kernels saturate on x86 without VNNI. Left as Q/DQ, a graph rounds as it does in TensorRT.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # Between runs, spinning workers would take the cores that decoding and OpenCV need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if hasattr(os, "sched_getaffinity") and (allowed := len(os.sched_getaffinity(0))) != os.cpu_count():
        options.intra_op_num_threads = allowed  # its default ignores taskset and containers' CPU sets
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class CpuBackend:
    """A `Backend` that finishes its work inside `submit`."""

    batch_size = 1

    def __init__(self, bundle: Bundle, precision: Precision) -> None:
        self.precision = precision
        self._spec = spec = bundle.spec
        self._session = open_session(bundle.read_graph(precision))
        (source,), (result,) = self._session.get_inputs(), self._session.get_outputs()
        for tensor, expected in (source, spec.input_shape), (result, spec.output_shape):
            found = tensor.shape[1:]
            if len(found) != len(expected) or any(
                isinstance(size, int) and size != wanted for size, wanted in zip(found, expected, strict=True)
            ):
                raise LookonceError(
                    f"{bundle.path} is corrupt: the graph's {tensor.name!r} is {tuple(found)}, but model.json "
                    f"describes {expected}. Make the bundle anew with `lookonce export`."
                )
        dtype = np.float16 if source.type == "tensor(float16)" else np.float32
        self._input = np.zeros((bundle.fixed_batch or 1, *spec.input_shape), dtype)
        self._feed = {source.name: self._input}

    def submit(self, frames: Sequence[Frame], selection: Selection) -> Pending:
        found, _ = self._detect(frames[0], selection)
        return lambda: [found]

    def profile(self, frames: Sequence[Frame], selection: Selection) -> dict[str, float]:
        _, marks = self._detect(frames[0], selection)
        spans_ms = [(end - start) * 1000 for start, end in pairwise(marks)]
        return dict(zip(("preprocess", "network", "nms"), spans_ms, strict=True))

    def frame_buffer(self, shape: tuple[int, ...]) -> Pixels:
        return np.empty(shape, np.uint8)

    def close(self) -> None:
        self._session = None

    def _detect(self, frame: Frame, selection: Selection) -> tuple[Detections, tuple[float, ...]]:
        started = perf_counter()
        _, at = preprocess(self._spec.input, frame, out=self._input[0])
        prepared = perf_counter()
        (output,) = self._session.run(None, self._feed)
        inferred = perf_counter()
        found = postprocess(self._spec, output[0], at, selection)
        return found, (started, prepared, inferred, perf_counter())
