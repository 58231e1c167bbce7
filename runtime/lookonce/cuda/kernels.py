"""Launches the kernels, and owns the memory between them. Use all of it inside `with gpu:`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pycuda.driver as cuda

from lookonce.cuda.compiler import BLOCK_SIZES, BlockSizes
from lookonce.cuda.gpu import Gpu
from lookonce.cuda.network import Tensor
from lookonce.cuda.parameters import pack_head, picture_bytes
from lookonce.cuda.upload import Upload
from lookonce.detections import Detections
from lookonce.selection import MAX_CANDIDATES
from lookonce.spec import ModelSpec


def _capacity(spec: ModelSpec) -> int:
    return min(MAX_CANDIDATES, spec.output.num_boxes * spec.num_classes)


class Results:
    """Host memory that the NMS kernel writes a batch's kept boxes into."""

    def __init__(self, gpu: Gpu, spec: ModelSpec, batch: int) -> None:
        places = batch, _capacity(spec)
        self._class_names = spec.class_names
        self._xyxy = gpu.pinned((*places, 4), np.float32)
        self._confidence = gpu.pinned(places, np.float32)
        self._class_id = gpu.pinned(places, np.int64)
        self._counts = gpu.pinned(batch, np.int32)
        self.addresses = [gpu.mapped_address(a) for a in (self._xyxy, self._confidence, self._class_id, self._counts)]

    def read(self, image: int) -> Detections:
        kept = image, slice(self._counts.item(image))
        return Detections(
            self._xyxy[kept].copy(), self._confidence[kept].copy(), self._class_id[kept].copy(), self._class_names
        )


class Kernels:
    """Our kernels, set up for one model and batch size. `cubin` must have been compiled with `blocks`."""

    def __init__(
        self, cubin: bytes, spec: ModelSpec, batch: int, stream: Any, blocks: BlockSizes = BLOCK_SIZES
    ) -> None:
        self._spec, self._batch, self._stream, self._blocks = spec, batch, stream, blocks
        self._module = cuda.module_from_buffer(cubin)
        # Fetched now, since fetching may load a kernel, which a capture does not allow.
        self._preprocess = {t: self._function(f"preprocess_{t}", "PPPiiiiif") for t in ("float32", "float16")}
        self._decode = {t: self._function(f"decode_{t}", "PPPPPP") for t in ("float32", "float16")}
        self._nms = self._function("nms", "P" * 11 + "iiii")

        head = np.frombuffer(pack_head(spec), np.uint8)
        self._head = Tensor(head.shape, np.uint8).write(head, stream)
        self._keys = Tensor((batch, spec.output.num_boxes, spec.num_classes), np.uint64)
        self._counts = Tensor((batch,), np.int32).write(0, stream)
        self._boxes = Tensor((batch, spec.output.num_boxes, 4), np.float32)
        self._kept_boxes = Tensor((batch, _capacity(spec), 4), np.float32)
        self._kept_groups = Tensor((batch, _capacity(spec)), np.int32)

    def preprocess(self, upload: Upload, target: Tensor) -> None:
        """Enqueue the uploaded frames' way into the network's input."""
        spec, (across, down) = self._spec.input, self._blocks.preprocess
        self._preprocess[target.dtype.name].prepared_async_call(
            (-(-spec.width // across), -(-spec.height // down), self._batch),
            (across, down, 1),
            self._stream,
            *(upload.settings_address, upload.pictures_address, target.address),
            *(picture_bytes(spec), spec.height, spec.width, spec.channels == "rgb", spec.pad_value, spec.scale),
        )

    def postprocess(self, upload: Upload, source: Tensor, results: Results) -> None:
        """Enqueue decode and NMS of the network's output."""
        spec = self._spec
        candidates = self._keys.address, self._counts.address, self._boxes.address
        self._decode[source.dtype.name].prepared_async_call(
            (-(-spec.output.num_boxes // 32), self._batch, 1),
            (self._blocks.decode, 1, 1),
            self._stream,
            *(upload.settings_address, self._head.address, source.address, *candidates),
        )
        self._nms.prepared_async_call(
            (self._batch, 1, 1),
            (self._blocks.nms, 1, 1),
            self._stream,
            *(upload.settings_address, upload.pictures_address, *candidates),
            *(self._kept_boxes.address, self._kept_groups.address, *results.addresses),
            *(picture_bytes(spec.input), spec.output.num_boxes, spec.num_classes, _capacity(spec)),
        )

    def _function(self, name: str, arguments: str) -> Any:
        return self._module.get_function(name).prepare(arguments)
