"""The CUDA path behind `Detector`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from lookonce.backend import Pending
from lookonce.bundle import Bundle
from lookonce.cuda.engines import Target, choose_engines, read_kernels
from lookonce.cuda.gpu import Gpu, open_gpu
from lookonce.cuda.network import Network
from lookonce.cuda.pipeline import Pipeline
from lookonce.frames import Frame, Pixels
from lookonce.selection import Selection
from lookonce.spec import Precision


class CudaBackend:
    """A `Backend` with the smallest and the largest engine built, so one frame never pays for a batch."""

    def __init__(self, bundle: Bundle, ordinal: int, precision: Precision | None, batch: int | None) -> None:
        self._gpu = gpu = open_gpu(ordinal)
        engines = choose_engines(bundle, Target.of(gpu), precision, batch)
        cubin = read_kernels(bundle, gpu.architecture, engines[0])
        self.precision, self.batch_size = engines[0].precision, engines[-1].batch
        self._pipelines: list[Pipeline] = []
        # Also runs when the Detector is dropped unclosed, in whichever thread that happens.
        self._release = weakref.finalize(self, _close, gpu, self._pipelines)
        try:
            with gpu:
                for engine in engines:
                    network = Network(engine.read_plan(bundle), bundle.spec, engine.batch)
                    self._pipelines.append(Pipeline(gpu, bundle.spec, network, cubin))
        except BaseException:
            self.close()
            raise

    def submit(self, frames: Sequence[Frame], selection: Selection) -> Pending:
        with self._gpu:
            return self._pipeline_for(frames).submit(frames, selection)

    def profile(self, frames: Sequence[Frame], selection: Selection) -> dict[str, float]:
        with self._gpu:
            return self._pipeline_for(frames).profile(frames, selection)

    def frame_buffer(self, shape: tuple[int, ...]) -> Pixels:
        with self._gpu:
            return self._gpu.pinned(shape)

    def close(self) -> None:
        self._release()

    def _pipeline_for(self, frames: Sequence[Frame]) -> Pipeline:
        return self._pipelines[0 if len(frames) <= self._pipelines[0].batch else -1]


def _close(gpu: Gpu, pipelines: list[Pipeline]) -> None:
    with gpu:
        while pipelines:
            pipelines.pop().close()
