"""A stand-in for TensorRT's runtime: ONNX Runtime on the same pointers, in stream order.

Like TensorRT, it answers a mistake by logging an error and returning False or None.
"""

import ctypes
import functools
import math
import os
import traceback
import weakref

import numpy as np

from emulated_gpu import driver, onnx_worker, plans

DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}
ALIGNMENT_BYTES = 256
SCRATCH_BYTES = 256

# Each distinct run that has been enqueued, with its number: a graph may replay it at any time.
_tickets = {}


def _view(address, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t)
def _run(ticket):
    try:
        model, inputs, outputs = list(_tickets)[ticket]
        results = onnx_worker.run(model, {name: _view(*place) for name, place in inputs})
        for name, place in outputs:
            _view(*place)[...] = results[name]
    except BaseException:  # ctypes would swallow it
        traceback.print_exc()
        return 1
    return 0


@functools.cache
def _output_shapes(model, inputs):
    zeros = {name: np.zeros(shape, dtype) for name, shape, dtype in inputs}
    return {name: output.shape for name, output in onnx_worker.run(model, zeros).items()}


def _driver_error(status):
    text = ctypes.c_char_p()
    driver().cuGetErrorString(status, ctypes.byref(text))
    return text.value.decode()


class Runtime:
    def __init__(self, trt, logger):
        self.trt = trt
        self.logger = logger

    def refuse(self, message, result=False):
        self.logger.log(self.trt.ILogger.Severity.ERROR, message)
        return result

    def deserialize_cuda_engine(self, serialized_engine):
        if status := driver().cuCtxGetDevice(ctypes.byref(ctypes.c_int())):
            return self.refuse(_driver_error(status), None)
        note = plans.recall(serialized_engine)
        if note is None:
            return self.refuse("The plan is damaged, or was not built under the emulator.", None)
        return Engine(self, note["model"], note["tensors"])


class Engine:
    num_optimization_profiles = 1
    device_memory_size = device_memory_size_v2 = SCRATCH_BYTES

    def __init__(self, runtime, model, tensors):
        self._runtime, self._trt = runtime, runtime.trt
        self._model, self._tensors = model, tensors
        self.num_io_tensors = len(tensors)

    def __iter__(self):
        return iter(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return getattr(self._trt.TensorIOMode, self._tensors[name]["mode"])

    def get_tensor_dtype(self, name):
        return getattr(self._trt.DataType, self._tensors[name]["dtype"])

    def get_tensor_shape(self, name):
        return self._trt.Dims(self._tensors[name]["shape"])

    def get_tensor_profile_shape(self, name, profile_index):
        return [self._trt.Dims(shape) for shape in self._tensors[name]["profile"]]

    def create_execution_context(self):
        scratch = ctypes.c_uint64()
        if status := driver().cuMemAlloc_v2(ctypes.byref(scratch), ctypes.c_size_t(SCRATCH_BYTES)):
            return self._runtime.refuse(_driver_error(status), None)
        return ExecutionContext(self, scratch.value)


class ExecutionContext:
    """Each run writes the scratch memory, so unordered runs of one context are a race."""

    def __init__(self, engine, scratch):
        self.engine = engine
        self._tensors, self._refuse = engine._tensors, engine._runtime.refuse
        self._scratch = scratch
        weakref.finalize(self, driver().cuMemFree_v2, ctypes.c_uint64(scratch)).atexit = False
        self._addresses = {}
        self._input_shapes = {
            name: tuple(tensor["shape"]) for name, tensor in self._tensors.items() if tensor["mode"] == "INPUT"
        }
        self._shapes_of_last_run = None

    @property
    def all_binding_shapes_specified(self):
        return all(-1 not in shape for shape in self._input_shapes.values())

    def set_input_shape(self, name, shape):
        if name not in self._input_shapes:
            return self._refuse(f"{name} is not an input.")
        least, _, most = self._tensors[name]["profile"]
        if len(shape) != len(least) or not all(
            low <= size <= high for low, size, high in zip(least, shape, most, strict=True)
        ):
            return self._refuse(f"Shape {shape} of {name} is outside the profile {least}..{most}.")
        self._input_shapes[name] = tuple(shape)
        return True

    def get_tensor_shape(self, name):
        return self.engine._trt.Dims(self._shape(name))

    def set_tensor_address(self, name, memory):
        if not isinstance(memory, int):
            raise TypeError(f"set_tensor_address() takes an int, not {type(memory).__name__}")
        if name not in self._tensors:
            return self._refuse(f"There is no tensor named {name}.")
        if memory % ALIGNMENT_BYTES:
            return self._refuse(f"The address of {name} is not aligned to {ALIGNMENT_BYTES} bytes.")
        self._addresses[name] = memory
        return True

    def get_tensor_address(self, name):
        return self._addresses.get(name, 0)

    def execute_async_v3(self, stream_handle):
        if not self.all_binding_shapes_specified:
            return self._refuse("Not all input shapes are set.")
        if unset := [name for name in self._tensors if not self._addresses.get(name)]:
            return self._refuse(f"No address is set for {unset[0]}.")

        inputs, outputs, ranges = [], [], [self._scratch, SCRATCH_BYTES, True]
        for name in self._tensors:
            place = (self._addresses[name], self._shape(name), self._dtype(name))
            is_output = name not in self._input_shapes
            (outputs if is_output else inputs).append((name, place))
            ranges += [place[0], _view(*place).nbytes, is_output]
        run = (self.engine._model, tuple(inputs), tuple(outputs))
        status = driver().emuEnqueueNetwork(
            ctypes.c_void_p(stream_handle),
            _run,
            ctypes.c_size_t(_tickets.setdefault(run, len(_tickets))),
            (ctypes.c_size_t * len(ranges))(*ranges),
            ctypes.c_size_t(len(ranges) // 3),
            self._why_uncapturable(),
        )
        if status:
            return self._refuse(_driver_error(status))
        self._shapes_of_last_run = dict(self._input_shapes)
        return True

    def _why_uncapturable(self):
        if os.environ.get("EMULATOR_NO_CAPTURE", "") not in ("", "0"):
            return b"a network that synchronises"
        if self._shapes_of_last_run != self._input_shapes:
            return b"the network's first run at a new shape"
        return None

    def _dtype(self, name):
        return DTYPES[self._tensors[name]["dtype"]]

    def _shape(self, name):
        shape = self._input_shapes.get(name, tuple(self._tensors[name]["shape"]))
        if -1 not in shape or not self.all_binding_shapes_specified:
            return shape
        inputs = tuple((key, size, self._dtype(key)) for key, size in self._input_shapes.items())
        return _output_shapes(self.engine._model, inputs)[name]


def replace_runtime(trt):
    trt.Runtime = functools.partial(Runtime, trt)
