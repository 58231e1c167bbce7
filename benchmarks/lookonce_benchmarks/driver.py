"""What NVIDIA's driver says about itself and its GPUs. It needs none of the GPU packages."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


@dataclass(frozen=True)
class GpuFacts:
    name: str
    capability: tuple[int, int]
    memory_mb: int
    pci_bus_id: str

    @property
    def architecture(self) -> str:
        return "sm_{}{}".format(*self.capability)


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, int]  # the newest CUDA that it supports
    gpus: tuple[GpuFacts, ...]  # in the order of cuda:N
    error: str | None = None  # why it did not start, such as CUDA_ERROR_NO_DEVICE


def find_driver() -> Driver | None:
    """None if no driver is installed."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, count = ctypes.c_int(), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    cuda = version.value // 1000, version.value % 1000 // 10
    if status := library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        name = ctypes.c_char_p()
        library.cuGetErrorName(status, ctypes.byref(name))
        return Driver(cuda, (), name.value.decode() if name.value else f"CUDA error {status}")
    return Driver(cuda, tuple(_describe(library, ordinal) for ordinal in range(count.value)))


def _describe(library: ctypes.CDLL, ordinal: int) -> GpuFacts:
    device, major, minor, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, bus_id = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    library.cuDeviceGet(ctypes.byref(device), ordinal)
    library.cuDeviceGetName(name, len(name), device)
    library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    library.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    library.cuDeviceGetPCIBusId(bus_id, len(bus_id), device)
    return GpuFacts(name.value.decode(), (major.value, minor.value), memory.value >> 20, bus_id.value.decode())
