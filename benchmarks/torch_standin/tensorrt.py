"""The little of TensorRT's interface that lookonce and its peers use, with PyTorch running the network.

gpu_check puts this folder on the path of a GPU host that has no TensorRT. A "plan" is the batch size and the
ONNX graph. It lets the kernels and the frame loop be tested and timed there; it says nothing of TensorRT.
"""

from __future__ import annotations

from contextlib import nullcontext
from enum import Enum, IntEnum
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

__version__ = "11.0.0.pytorch"

NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 0})
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
DataType = Enum("DataType", {"FLOAT": onnx.TensorProto.FLOAT, "HALF": onnx.TensorProto.FLOAT16})
TensorFormat = Enum("TensorFormat", "LINEAR HWC")
BuilderFlag = IBuilderConfig = IInt8EntropyCalibrator2 = IProgressMonitor = object


class ILogger:
    Severity = IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def __init__(self, *_: object) -> None: ...


Logger = ILogger


def init_libnvinfer_plugins(logger: Any, namespace: str) -> bool:
    return True


def nptype(dtype: Any) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(dtype.value).type


def _shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(axis.dim_value or -1 for axis in value.type.tensor_type.shape.dim)


class OnnxParser:
    def __init__(self, network: Any, logger: Any) -> None:
        self._network = network

    def parse(self, graph: bytes) -> bool:
        (source,) = onnx.load_from_string(graph).graph.input
        self._network.graph = graph
        self._network.get_input = lambda _: SimpleNamespace(name=source.name, shape=_shape(source))
        return True


class Builder:
    def __init__(self, logger: Any) -> None:
        self._batch = 0

    def create_network(self, flags: int) -> Any:
        return SimpleNamespace()

    def create_builder_config(self) -> Any:
        return SimpleNamespace(add_optimization_profile=bool, create_timing_cache=lambda _: None)

    def create_optimization_profile(self) -> Builder:
        return self

    def set_shape(self, name: str, least: Any, usual: Any, most: Any) -> None:
        self._batch = most[0]

    def build_serialized_network(self, network: Any, config: Any) -> bytes:
        return (self._batch or network.get_input(0).shape[0]).to_bytes(4, "little") + network.graph


class Runtime:
    def __init__(self, logger: Any) -> None: ...

    def deserialize_cuda_engine(self, plan: bytes) -> ICudaEngine:
        return ICudaEngine(onnx.load_from_string(plan[4:]), int.from_bytes(plan[:4], "little"))


class ICudaEngine:
    """An engine and its one execution context."""

    num_io_tensors = 2
    device_memory_size = 0

    def __init__(self, model: onnx.ModelProto, batch: int) -> None:
        import torch

        from benchmarks.torch_graph import TorchGraph

        torch.backends.cudnn.benchmark = True
        self._batch, self._network = batch, TorchGraph(model, "cuda")
        self._values = {value.name: value for value in (*model.graph.input, *model.graph.output)}
        self._addresses: dict[str, int] = {}
        self._graphs: dict[tuple[int, ...], Any] = {}
        self._pool = torch.cuda.MemPool()
        torch.cuda.synchronize()

    def get_tensor_name(self, index: int) -> str:
        return list(self._values)[index]

    def get_tensor_mode(self, name: str) -> Any:
        return TensorIOMode.INPUT if name == self.get_tensor_name(0) else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name: str) -> Any:
        return DataType(self._values[name].type.tensor_type.elem_type)

    def get_tensor_format(self, name: str) -> Any:
        return TensorFormat.LINEAR

    def get_tensor_shape(self, name: str) -> tuple[int, ...]:
        return self._batch, *_shape(self._values[name])[1:]

    def get_tensor_profile_shape(self, name: str, profile: int) -> list[tuple[int, ...]]:
        return [self.get_tensor_shape(name)] * 3

    def create_execution_context(self) -> ICudaEngine:
        return self

    def set_input_shape(self, name: str, shape: tuple[int, ...]) -> bool:
        return tuple(shape) == self.get_tensor_shape(name)

    def set_tensor_address(self, name: str, address: int) -> bool:
        self._addresses[name] = int(address)
        return True

    def execute_async_v3(self, stream_handle: int) -> bool:
        """Outside a capture it replays a graph, so that a caller with none of its own does not pay for PyTorch."""
        from cuda.bindings import driver

        from lookonce.cuda.gpu import Graph, checked

        handle = int(stream_handle)
        if checked(driver.cuStreamIsCapturing(handle)) != driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            self._enqueue(handle)
            return True
        key = handle, *self._addresses.values()
        if key not in self._graphs:
            self._enqueue(handle, in_pool=False)  # cuDNN tries its algorithms now, and empties torch's cache
            self._enqueue(handle)
            self._graphs[key] = Graph(SimpleNamespace(handle=handle), lambda: self._enqueue(handle))
        self._graphs[key].launch()
        return True

    def _enqueue(self, stream_handle: int, in_pool: bool = True) -> None:
        import torch

        source, result = (self._tensor(name) for name in self._values)
        # A captured graph points into the pool's blocks, and `empty_cache` leaves a live pool's alone.
        memory = torch.cuda.use_mem_pool(self._pool) if in_pool else nullcontext()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream_handle)), memory:
            result.copy_(self._network(source))

    def _tensor(self, name: str) -> Any:
        import torch

        typestr, data = np.dtype(nptype(self.get_tensor_dtype(name))).str, (self._addresses[name], False)
        described = {"shape": self.get_tensor_shape(name), "typestr": typestr, "data": data, "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=described), device="cuda")


IExecutionContext = ICudaEngine
