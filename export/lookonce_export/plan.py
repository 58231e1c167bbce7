"""From an ONNX graph to a TensorRT plan, through TensorRT's own parser and builder."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lookonce import atomic
from lookonce.cuda import trt
from lookonce.errors import LookonceError
from lookonce.progress import Progress, silent


class BuildError(LookonceError):
    """TensorRT refused a graph, or built an engine that gives wrong answers."""


def build_plan(
    graph: bytes,
    batch: int = 1,
    *,
    timing_cache: Path | None = None,
    progress: Progress = silent,
    stage: str = "Building",
) -> bytes:
    """A plain plan for one batch size. The network is strongly typed: the graph alone sets the precision."""
    tensorrt = trt.module()
    trt.take_errors()
    try:
        builder = tensorrt.Builder(trt.logger())
    except TypeError as error:  # how its bindings report that the builder could not be made
        raise LookonceError(f"TensorRT needs a GPU to build, and found none. {trt.take_errors()}") from error
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, trt.logger())
    if not parser.parse(graph):
        errors = [parser.get_error(index) for index in range(min(parser.num_errors, 3))]
        reasons = " ".join(map(_describe, errors))
        raise BuildError(f"TensorRT could not parse the graph: {reasons}")

    config = builder.create_builder_config()
    if hasattr(tensorrt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):
        config.set_flag(tensorrt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # TensorRT for RTX needs it to be captured
    source = network.get_input(0)
    if source.shape[0] < 0:
        shape = (batch, *tuple(source.shape)[1:])
        profile = builder.create_optimization_profile()
        profile.set_shape(source.name, shape, shape, shape)
        config.add_optimization_profile(profile)
    config.progress_monitor = monitor = _monitor(progress, stage)
    cache = _attach_cache(config, timing_cache) if timing_cache else None
    trt.take_errors()  # a rejected cache is logged as an error, and is not why a build fails

    with _ctrl_c_calls(monitor.interrupt):
        plan = builder.build_serialized_network(network, config)
    if monitor.stopped_by is not None:
        raise monitor.stopped_by
    if plan is None:
        raise BuildError(f"TensorRT could not build the graph. {trt.take_errors()}")
    if timing_cache and cache is not None and (timings := cache.serialize()) is not None:
        timing_cache.parent.mkdir(exist_ok=True)
        atomic.write_file(timing_cache, bytes(timings))
    return bytes(plan)


def _describe(error: Any) -> str:
    """A parser's error is often a bare assertion, which does not say where in the graph it failed."""
    node = f"At {error.node_name()} ({error.node_operator()}): " if error.node_name() else ""
    return f"{node}{error.desc()}"


@contextmanager
def _ctrl_c_calls(handler: Callable[..., None]) -> Iterator[None]:
    """TensorRT would swallow a KeyboardInterrupt raised in one of its callbacks, and build on for minutes."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _attach_cache(config: Any, path: Path) -> Any:
    """The stored timings, or empty ones where TensorRT rejects those. The caller keeps the cache alive."""
    for stored in (path.read_bytes() if path.is_file() else b"", b""):
        cache = config.create_timing_cache(stored)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            return cache
    return None


def _monitor(progress: Progress, stage: str) -> Any:
    class Monitor(trt.module().IProgressMonitor):  # type: ignore[misc]
        """Folds TensorRT's nested phases into one fraction.

        TensorRT answers an exception in `step_complete` by failing the build with no reason, so none leaves it.
        """

        def __init__(self) -> None:
            super().__init__()
            self.stopped_by: BaseException | None = None
            self._furthest = 0.0
            self._phases: dict[str, tuple[int, int]] = {}  # outermost first: steps done, steps in all

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self._phases[phase_name] = 0, max(num_steps, 1)

        def step_complete(self, phase_name: str, step: int) -> bool:
            if phase_name in self._phases:  # names are unique only within one hierarchy of phases
                self._phases[phase_name] = step + 1, self._phases[phase_name][1]
            fraction = 0.0
            for done, steps in reversed(list(self._phases.values())):
                fraction = min((done + fraction) / steps, 1)
            self._furthest = max(self._furthest, fraction)  # a step may hold several phases in a row
            try:
                progress(stage, self._furthest, 1)
            except BaseException as error:
                self.stopped_by = error
            return self.stopped_by is None

        def interrupt(self, *_: object) -> None:
            self.stopped_by = KeyboardInterrupt()

        def phase_finish(self, phase_name: str) -> None:
            self._phases.pop(phase_name, None)

    return Monitor()
