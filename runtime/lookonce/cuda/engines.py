"""A bundle's `engines/` folder: what was built, for which machine, and which engine to use. Needs no GPU."""

from __future__ import annotations

import hashlib
import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lookonce import atomic
from lookonce.bundle import Bundle
from lookonce.cuda import trt
from lookonce.cuda.compiler import cubin_name
from lookonce.errors import EngineMissingError
from lookonce.hardware import has_nvidia_gpu, missing_gpu_packages, tensorrt_flavour
from lookonce.spec import PRECISIONS, Precision

if TYPE_CHECKING:
    from lookonce.cuda.gpu import Gpu


@dataclass(frozen=True)
class Target:
    """What an engine is tied to."""

    gpu: str | None  # None: built with no GPU, which shows only that the graph builds
    tensorrt: str  # flavour and version

    @classmethod
    def of(cls, gpu: Gpu | None) -> Target:
        # Jetson modules of one generation share a name, but not a number of multiprocessors.
        described = f"{gpu.name} ({gpu.architecture}, {gpu.multiprocessors} SMs)" if gpu else None
        return cls(described, f"{tensorrt_flavour()} {trt.module().__version__}")

    @classmethod
    def here(cls) -> Target | None:
        """This machine's first GPU, or None if it cannot run engines."""
        if not has_nvidia_gpu() or missing_gpu_packages():
            return None
        from lookonce.cuda.gpu import open_gpu

        return cls.of(open_gpu())

    @property
    def key(self) -> str:
        return _sha256(f"{self.gpu} {self.tensorrt}".encode())[:8]


@dataclass(frozen=True)
class Engine:
    """A plan's sidecar: what it was built from and for, and what the build measured."""

    precision: Precision
    batch: int
    target: Target
    graph_sha256: str
    plan_sha256: str
    build_seconds: float
    latency_ms: float | None = None  # of one batch through the engine alone; None without a GPU
    fp32_scales: bool = False  # an INT8 graph that built only on the second try

    def path(self, bundle: Bundle) -> Path:
        return folder(bundle) / f"{self.precision}-batch{self.batch}-{self.target.key}.engine"

    def misfit(self, bundle: Bundle, target: Target | None) -> str | None:
        """Why this engine cannot run that bundle on that machine, or None if it can."""
        if self.graph_sha256 != bundle.checksums.get(f"{self.precision}.onnx"):
            return f"built from another {self.precision}.onnx"
        if self.target.gpu is None:
            return "built with no GPU"
        if target is None:
            return "this machine cannot run engines"
        if self.target.gpu != target.gpu:
            return f"built for {self.target.gpu}, not {target.gpu}"
        if self.target.tensorrt != target.tensorrt:
            return f"built with {self.target.tensorrt}, not {target.tensorrt}"
        return None

    def save(self, bundle: Bundle, plan: bytes) -> None:
        folder(bundle).mkdir(exist_ok=True)
        atomic.write_file(self.path(bundle), plan)
        atomic.write_file(self.path(bundle).with_suffix(".json"), json.dumps(asdict(self), indent=2).encode())

    def read_plan(self, bundle: Bundle) -> bytes:
        plan = self.path(bundle).read_bytes()
        if _sha256(plan) != self.plan_sha256:
            raise _missing(bundle, self.precision, self.batch, f"{self.path(bundle)} is damaged.")
        return plan


def folder(bundle: Bundle) -> Path:
    return bundle.path / "engines"


def list_engines(bundle: Bundle) -> list[Engine]:
    """By precision and then batch. Engines are caches: one whose sidecar cannot be read does not exist."""
    engines = []
    for sidecar in folder(bundle).glob("*.json"):
        try:
            stored = json.loads(sidecar.read_bytes())
            engine = Engine(**{**stored, "target": Target(**stored["target"])})
        except (KeyError, TypeError, ValueError):
            continue
        plan = sidecar.with_suffix(".engine")
        if engine.precision in PRECISIONS and engine.path(bundle) == plan and plan.is_file():
            engines.append(engine)
    return sorted(engines, key=lambda engine: (PRECISIONS.index(engine.precision), engine.batch))


def choose_engines(bundle: Bundle, target: Target, precision: Precision | None, batch: int | None) -> list[Engine]:
    """The fitting engines of one precision with the smallest and the largest batch, which may be one engine."""
    if precision is not None:
        bundle.graph_checksum(precision)  # says how to get the graph, if that is what is missing
    batch = batch and (bundle.fixed_batch or batch)
    asked = [e for e in list_engines(bundle) if precision in (None, e.precision) and batch in (None, e.batch)]
    fitting = [engine for engine in asked if engine.misfit(bundle, target) is None]
    chosen = precision or _best_precision(bundle, fitting)
    if engines := [engine for engine in fitting if engine.precision == chosen]:
        return engines if len(engines) == 1 else [engines[0], engines[-1]]
    unfit = "".join(
        f" Its {engine.precision} engine was {engine.misfit(bundle, target)}."
        for engine in asked
        if engine not in fitting
    )
    wanted = precision or "fp16 or fp32"
    raise _missing(bundle, precision, batch, f"{bundle.path} has no {wanted} engine for this machine.{unfit}")


def _best_precision(bundle: Bundle, fitting: list[Engine]) -> Precision:
    """FP16, else FP32; INT8 only where it met its accuracy budget and was timed faster at the same batch."""
    floating: Precision = "fp16" if any(engine.precision == "fp16" for engine in fitting) else "fp32"
    times_ms = {(engine.precision, engine.batch): engine.latency_ms for engine in fitting}
    pairs = [
        (times_ms.get(("int8", batch)), ms) for (precision, batch), ms in times_ms.items() if precision == floating
    ]
    faster = pairs and all(int8_ms is not None and ms is not None and int8_ms < ms for int8_ms, ms in pairs)
    return "int8" if faster and bundle.calibration.get("within_budget") is True else floating


def save_kernels(bundle: Bundle, architecture: str, cubin: bytes) -> None:
    folder(bundle).mkdir(exist_ok=True)
    path = folder(bundle) / cubin_name(architecture)
    atomic.write_file(path, cubin)
    atomic.write_file(path.with_suffix(".sha256"), _sha256(cubin).encode())


def stored_kernels(bundle: Bundle, architecture: str) -> bytes | None:
    """This lookonce's kernels for that GPU, if they are there and whole: the driver trusts a cubin's own sizes."""
    path = folder(bundle) / cubin_name(architecture)
    try:
        cubin, checksum = path.read_bytes(), path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return None
    return cubin if _sha256(cubin).encode() == checksum else None


def read_kernels(bundle: Bundle, architecture: str, engine: Engine) -> bytes:
    cubin = stored_kernels(bundle, architecture)
    if cubin is None:
        problem = f"{bundle.path} has no kernels from this version of lookonce for {architecture}."
        raise _missing(bundle, engine.precision, engine.batch, problem)
    return cubin


def _missing(bundle: Bundle, precision: Precision | None, batch: int | None, problem: str) -> EngineMissingError:
    command = ["lookonce", "build", str(bundle.path)]
    command += ["--precision", precision] if precision else []
    command += ["--batch", str(batch)] if batch and batch > 1 else []
    return EngineMissingError(f"{problem} Run `{shlex.join(command)}`.", precision, batch)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
