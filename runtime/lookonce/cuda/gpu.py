"""One GPU: its primary context, its memory, and CUDA graphs."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver
from numpy.typing import DTypeLike, NDArray

from lookonce.errors import LookonceError


class CudaError(LookonceError):
    """The driver or TensorRT failed."""


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(f"CUDA failed with {status.name}. Run `lookonce doctor`.")
    return values[0] if values else None


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class Gpu:
    """`with gpu:` makes its primary context, which torch shares, current in this thread.

    Everything that pycuda allocates must be made, used and freed inside such a block.
    """

    def __init__(self, ordinal: int) -> None:
        try:
            cuda.init()
            count = cuda.Device.count()
            if ordinal >= count:
                raise LookonceError(f"There is no cuda:{ordinal}: this machine has {count} GPU(s), from cuda:0.")
            device = cuda.Device(ordinal)
            self._context = device.retain_primary_context()
        except cuda.Error as error:
            raise CudaError(f"CUDA did not start: {error}. Run `lookonce doctor`.") from error
        self.ordinal = ordinal
        self.name: str = device.name()
        self.architecture = "sm_{}{}".format(*device.compute_capability())
        self.multiprocessors: int = device.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT)
        self.integrated = bool(device.get_attribute(cuda.device_attribute.INTEGRATED))
        self._pinned: dict[int, tuple[int, int]] = {}  # host address → bytes, device address

    def __enter__(self) -> Gpu:
        self._context.push()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        cuda.Context.pop()
        if isinstance(error, cuda.Error):
            raise CudaError(f"CUDA failed: {error}. Run `lookonce doctor`.") from error

    def pinned(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Page-locked host memory that kernels can address. It lasts as long as the array, in any thread."""
        flags = cuda.host_alloc_flags.DEVICEMAP | cuda.host_alloc_flags.PORTABLE
        array: NDArray[Any] = cuda.pagelocked_empty(shape, np.dtype(dtype), mem_flags=flags)
        allocation: Any = array.base
        self._pinned[address_of(array)] = array.nbytes, int(allocation.get_device_pointer())
        weakref.finalize(array, self._unpin, address_of(array), allocation).atexit = False
        return array

    def mapped_address(self, array: NDArray[Any]) -> int | None:
        """The GPU's address for an array from `pinned`, or for a view of one; None for any other array."""
        address = address_of(array)
        for start, (size, mapped) in self._pinned.copy().items():
            if start <= address < start + size:
                return mapped + address - start
        return None

    def _unpin(self, address: int, allocation: Any) -> None:
        del self._pinned[address]
        with self:
            allocation.free()


_opening = threading.Lock()
_open_once = cache(Gpu)


def open_gpu(ordinal: int = 0) -> Gpu:
    """The process's one `Gpu` for that device. It is never released: pycuda's `detach` leaves it current."""
    with _opening:
        return _open_once(ordinal)


def new_stream() -> Any:
    """A stream that does not wait for the default one, where torch works."""
    return cuda.Stream(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


def new_event() -> Any:
    """For ordering only: an event that keeps the time costs more."""
    return cuda.Event(cuda.event_flags.DISABLE_TIMING)


class Signal:
    """An event from cuda-bindings, since pycuda's cannot be recorded on a foreign stream, or inside a graph."""

    def __init__(self) -> None:
        self._event = checked(driver.cuEventCreate(int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        weakref.finalize(self, driver.cuEventDestroy, self._event).atexit = False

    def record(self, stream_handle: int) -> Signal:
        checked(driver.cuEventRecord(self._event, stream_handle))
        return self

    def record_for_host(self, stream: Any) -> None:
        """As `record`, but the host can wait for it even if the stream is being captured into a graph."""
        idle = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
        capturing = checked(driver.cuStreamIsCapturing(stream.handle)) != idle
        flags = int(driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL) if capturing else 0
        checked(driver.cuEventRecordWithFlags(self._event, stream.handle, flags))

    def hold_back(self, stream: Any) -> None:
        """Make the stream's later work wait for what was recorded."""
        checked(driver.cuStreamWaitEvent(stream.handle, self._event, 0))

    def wait(self) -> None:
        checked(driver.cuEventSynchronize(self._event))


_capturing = threading.Lock()  # the collector has one switch for all threads


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A dropped Detector that freed its memory in the capturing thread would spoil the capture."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class Graph:
    """Work that is captured once and then launched as a whole. What cannot be captured is enqueued each time."""

    def __init__(self, stream: Any, enqueue: Callable[[], None]) -> None:
        self._stream = driver.CUstream(stream.handle)
        self._enqueue = enqueue
        self._executable = None
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        with _capturing, _collector_paused():
            checked(driver.cuStreamBeginCapture(self._stream, mode))
            try:
                enqueue()
                whole = True
            except (CudaError, cuda.Error):
                whole = False  # a fault that is not about capturing comes again, and is raised, in `launch`
            finally:
                status, graph = driver.cuStreamEndCapture(self._stream)
        if status == driver.CUresult.CUDA_SUCCESS:
            try:
                if whole:
                    self._executable = checked(driver.cuGraphInstantiate(graph, 0))
            finally:
                driver.cuGraphDestroy(graph)

    @property
    def captured(self) -> bool:
        return self._executable is not None

    def launch(self) -> None:
        if self._executable is None:
            self._enqueue()
        else:
            checked(driver.cuGraphLaunch(self._executable, self._stream))

    def close(self) -> None:
        if self._executable is not None:
            driver.cuGraphExecDestroy(self._executable)
            self._executable = None
