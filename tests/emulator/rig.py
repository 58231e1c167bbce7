"""A small pycuda program's parts, for the scripts that these tests run on the emulator."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
from cuda.bindings import driver

COUNT = 128
VALUES = np.arange(COUNT, dtype=np.int32)
context = pycuda.autoprimaryctx.context


@functools.cache
def cubin(source):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "out.cubin")
        subprocess.run(["nvcc", "-cubin", "-arch=sm_89", "-o", path, Path(__file__).with_name(source)], check=True)
        return path.read_bytes()


@functools.cache
def kernel(name, source="pairs.cu", arguments="PPi"):
    return cuda.module_from_buffer(cubin(source)).get_function(name).prepare(arguments)


def checked(result):
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise cuda.Error(driver.cuGetErrorString(status)[1].decode())
    return values[0] if values else None


def new_stream():
    return cuda.Stream(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


def pinned(values):
    array = cuda.pagelocked_empty_like(values, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
    array[...] = values
    return array


def capture(stream, enqueue):
    """An executable graph of what `enqueue` does."""
    checked(driver.cuStreamBeginCapture(stream.handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    try:
        enqueue()
    finally:
        ended = driver.cuStreamEndCapture(stream.handle)
    return checked(driver.cuGraphInstantiate(checked(ended), 0))


class Reversal:
    """Memory and streams for one of the kernels in pairs.cu."""

    def __init__(self, name="write_out_of_bounds"):
        self.kernel = kernel(name)
        self.source, self.target = cuda.to_device(VALUES), cuda.mem_alloc(VALUES.nbytes)
        self.stream, self.other_stream = new_stream(), new_stream()

    def launch(self, broken=False, threads=COUNT):
        self.kernel.prepared_async_call((1, 1), (threads, 1, 1), self.stream, self.source, self.target, broken)

    def check(self, expected=VALUES[::-1]):
        self.stream.synchronize()
        assert (cuda.from_device_like(self.target, VALUES) == expected).all(), "wrong result"
