"""The shipped kernels with no network between them, for checking and timing each by itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lookonce.cuda.compiler import BLOCK_SIZES, BlockSizes, compile_kernels
from lookonce.cuda.gpu import new_stream, open_gpu
from lookonce.cuda.kernels import Kernels, Results
from lookonce.cuda.network import Tensor
from lookonce.cuda.upload import Upload
from lookonce.detections import Detections
from lookonce.frames import Frame
from lookonce.selection import Selection
from lookonce.spec import ModelSpec

_compiled = cache(compile_kernels)


class Rig:
    """Use it inside `with open_gpu():`."""

    def __init__(
        self, spec: ModelSpec, batch: int = 1, dtype: DTypeLike = np.float32, blocks: BlockSizes = BLOCK_SIZES
    ) -> None:
        gpu = open_gpu()
        self.spec, self.stream = spec, new_stream()
        self.input = Tensor((batch, *spec.input_shape), dtype)
        self.output = Tensor((batch, *spec.output_shape), dtype)
        self.upload = Upload(gpu, spec, batch, new_stream(), self.stream)
        self.results = Results(gpu, spec, batch)
        self._kernels = Kernels(_compiled(gpu.architecture, blocks), spec, batch, self.stream, blocks)

    def enqueue_preprocess(self) -> None:
        self._kernels.preprocess(self.upload, self.input)

    def enqueue_postprocess(self) -> None:
        self._kernels.postprocess(self.upload, self.output, self.results)

    def preprocess(self, frames: Sequence[Frame]) -> NDArray[Any]:
        self.upload.send(frames, Selection.of(self.spec))
        self.enqueue_preprocess()
        return self.input.read(self.stream)[: len(frames)]

    def postprocess(self, outputs: NDArray[Any], frames: Sequence[Frame], selection: Selection) -> list[Detections]:
        self.output.write(outputs, self.stream)
        self.upload.send(frames, selection)
        self.enqueue_postprocess()
        self.stream.synchronize()
        return [self.results.read(image) for image in range(len(frames))]
