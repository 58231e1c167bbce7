"""Builds a bundle's engines and kernels for this machine. It writes only under `engines/`."""

from __future__ import annotations

import hashlib
import logging
import os
import time
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from lookonce.bundle import MAX_BATCH, Bundle
from lookonce.cuda import engines
from lookonce.cuda.compiler import compile_kernels
from lookonce.cuda.engines import Engine, Target
from lookonce.errors import InvalidValueError, LookonceError
from lookonce.hardware import choose_device, has_nvidia_gpu, is_jetson
from lookonce.progress import Progress, silent
from lookonce.spec import Precision, parse_precision, require_whole
from lookonce_export.plan import BuildError, build_plan
from lookonce_export.probe import probe_fault

if TYPE_CHECKING:
    from lookonce.cuda.gpu import Gpu

log = logging.getLogger(__name__)


def build(
    bundle: str | os.PathLike[str] | Bundle,
    precision: str = "auto",
    batch: int = 1,
    *,
    device: str = "auto",
    progress: Progress = silent,
) -> list[Engine]:
    """Build TensorRT engines for this machine, and compile the kernels beside them.

    On a GPU, each engine is checked against the bundle's probe and timed before it is kept. With no GPU,
    TensorRT for RTX still builds, which shows that the graph builds; the device then needs a build of its own.

    Args:
        precision: `auto` builds what `Detector` chooses from: FP16 (FP32 if that fails), and INT8 if it met
            its accuracy budget.
        batch: Frames that the engine takes at once. An engine for single frames is built too, if it is missing.
        device: `auto`, `cuda` or `cuda:N`.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    asked = parse_precision(precision)
    require_whole("batch", batch, 1, MAX_BATCH)
    if bundle.fixed_batch and batch not in (1, bundle.fixed_batch):
        advice = bundle.origin.get("reexport") or "Export the model again with a dynamic batch axis."
        raise LookonceError(f"{bundle.path} has a fixed batch of {bundle.fixed_batch}, not {batch}. {advice}")
    if asked:
        bundle.graph_checksum(asked)  # a missing graph is told before any slow work
    gpu = _gpu_for(device)
    if gpu and engines.stored_kernels(bundle, gpu.architecture) is None:
        progress("Compiling the kernels", 0, 1)
        engines.save_kernels(bundle, gpu.architecture, compile_kernels(gpu.architecture))

    def make(precision: Precision) -> list[Engine]:
        with gpu or nullcontext():
            return [
                _build_engine(bundle, precision, size, gpu, progress)
                for size in _batches(bundle, precision, batch, gpu)
            ]

    if asked:
        return make(asked)

    def attempt(precision: Precision) -> list[Engine]:
        try:
            return make(precision) if precision in bundle.precisions else []
        except BuildError as error:
            log.warning("%s", error)
            return []

    built = attempt("fp16") or make("fp32")
    return built + (attempt("int8") if bundle.calibration.get("within_budget") is True else [])


def _batches(bundle: Bundle, precision: Precision, batch: int, gpu: Gpu | None) -> list[int]:
    """With only a batched engine, every single frame would cost a whole batch."""
    if bundle.fixed_batch or batch == 1:
        return [bundle.fixed_batch or 1]
    singles = [
        (e.target, e.graph_sha256) for e in engines.list_engines(bundle) if (e.precision, e.batch) == (precision, 1)
    ]
    return [batch] if (Target.of(gpu), bundle.graph_checksum(precision)) in singles else [1, batch]


def _gpu_for(device: str) -> Gpu | None:
    if device == "cpu":
        raise InvalidValueError("device is 'cpu', which needs no engine; expected auto, cuda or cuda:N.")
    if device == "auto" and not (has_nvidia_gpu() or is_jetson()):
        return None
    ordinal = int(choose_device("cuda" if device == "auto" else device).removeprefix("cuda:"))
    from lookonce.cuda.gpu import open_gpu

    return open_gpu(ordinal)


def _build_engine(bundle: Bundle, precision: Precision, batch: int, gpu: Gpu | None, progress: Progress) -> Engine:
    target = Target.of(gpu)

    def from_graph(graph: bytes, fp32_scales: bool = False) -> Engine:
        started = time.perf_counter()
        cache = engines.folder(bundle) / f"timing-{target.key}.cache"
        plan = build_plan(graph, batch, timing_cache=cache, progress=progress, stage=f"Building {precision}")
        seconds = time.perf_counter() - started
        latency_ms = _check_and_time(bundle, precision, plan, batch) if gpu else None
        checksums = bundle.graph_checksum(precision), hashlib.sha256(plan).hexdigest()
        engine = Engine(precision, batch, target, *checksums, seconds, latency_ms, fp32_scales)
        engine.save(bundle, plan)
        return engine

    graph = bundle.read_graph(precision)
    try:
        try:
            return from_graph(graph)
        except BuildError as error:
            if precision != "int8":
                raise
            from lookonce_export.int8 import with_fp32_scales

            log.warning("The int8 build failed. %s Trying again with FP32 scales.", error)
            return from_graph(with_fp32_scales(graph), fp32_scales=True)
    except BuildError as error:
        way_on = {"int8": " Use FP16 instead: `--precision fp16`.", "fp16": " Use FP32 instead: `--precision fp32`."}
        raise BuildError(f"The {precision} build failed. {error}{way_on.get(precision, '')}") from error


def _check_and_time(bundle: Bundle, precision: Precision, plan: bytes, batch: int) -> float:
    from lookonce.cuda.gpu import CudaError
    from lookonce.cuda.network import Network

    probe_input, expected = bundle.read_probe()
    try:
        with closing(Network(plan, bundle.spec, batch)) as network:
            for output in network.infer(probe_input).astype(np.float32):
                if fault := probe_fault(bundle.spec, precision, output, expected[0]):
                    raise BuildError(f"The engine disagrees with the bundle's probe, so it was not kept: {fault}.")
            return network.latency_ms()
    except CudaError as error:  # TensorRT for RTX compiles an engine when it is loaded, so it fails here
        raise BuildError(str(error)) from error
