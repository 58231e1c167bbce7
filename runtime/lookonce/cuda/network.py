"""A TensorRT plan, loaded, with its input and output in GPU memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from lookonce.cuda import trt
from lookonce.cuda.gpu import CudaError, Graph, new_stream
from lookonce.spec import ModelSpec

_DTYPES = {"FLOAT": np.float32, "HALF": np.float16}


class Tensor:
    """An array in GPU memory."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        self._memory = cuda.mem_alloc(self.nbytes)
        self.address = int(self._memory)

    def write(self, values: NDArray[Any] | int, stream: Any) -> Tensor:
        """Fill it, and wait. For set-up and checks: the frame loop never waits for a copy."""
        source = np.full(self.shape, values, self.dtype)
        cuda.memcpy_htod_async(self.address, source, stream)
        stream.synchronize()
        return self

    def read(self, stream: Any) -> NDArray[Any]:
        values = np.empty(self.shape, self.dtype)
        stream.synchronize()
        cuda.memcpy_dtoh(values, self.address)
        return values


class Network:
    """Runs on its own `stream`, at one batch size and fixed addresses. Use it inside `with gpu:`."""

    def __init__(self, plan: bytes, spec: ModelSpec, batch: int) -> None:
        tensorrt = trt.module()
        self.batch = batch
        self.stream = new_stream()
        self._runtime = tensorrt.Runtime(trt.logger())
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._context: Any = engine.create_execution_context() if engine is not None else None
        if self._context is None:
            raise CudaError(f"TensorRT could not load the engine. {trt.take_errors()}")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        source, result = sorted(names, key=lambda name: engine.get_tensor_mode(name) != tensorrt.TensorIOMode.INPUT)
        self._context.set_input_shape(source, (batch, *spec.input_shape))
        self.input = self._bind(source, (batch, *spec.input_shape)).write(0, self.stream)
        self.output = self._bind(result, (batch, *spec.output_shape))
        self.enqueue()  # TensorRT finishes setting up on its first run, which cannot be captured
        self.stream.synchronize()

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self.stream.handle):
            raise CudaError(f"TensorRT could not run the engine. {trt.take_errors()}")

    def infer(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """The output for a host array that broadcasts to the input's shape."""
        self.input.write(inputs, self.stream)
        self.enqueue()
        return self.output.read(self.stream)

    def latency_ms(self, budget_ms: float = 300) -> float:
        """The median time of the engine alone, as a CUDA graph."""
        graph, start, end = Graph(self.stream, self.enqueue), cuda.Event(), cuda.Event()
        times_ms: list[float] = []
        while len(times_ms) < 3 or (sum(times_ms) < budget_ms and len(times_ms) < 200):
            start.record(self.stream)
            graph.launch()
            end.record(self.stream).synchronize()
            times_ms.append(start.time_till(end))
        graph.close()
        return float(np.median(times_ms))

    def close(self) -> None:
        # In this order: TensorRT wants a context gone before its engine, and an engine before its runtime.
        self._context = self._engine = self._runtime = None
        vars(self).clear()  # frees its memory now, in this context, whoever still refers to the network

    def _bind(self, name: str, shape: tuple[int, ...]) -> Tensor:
        found, kind = tuple(self._context.get_tensor_shape(name)), self._engine.get_tensor_dtype(name).name
        if found != shape or kind not in _DTYPES:
            raise CudaError(
                f"The engine's {name!r} is {kind} {found}, but model.json describes FLOAT or HALF {shape}. "
                "Make the bundle anew with `lookonce export`."
            )
        tensor = Tensor(shape, _DTYPES[kind])
        if not self._context.set_tensor_address(name, tensor.address):
            raise CudaError(f"TensorRT refused the memory for {name!r}. {trt.take_errors()}")
        return tensor
