"""What a test may ask of the emulated GPU. Importable only under `tests/emulator/run`."""

import ctypes
import dataclasses
import functools


@dataclasses.dataclass(frozen=True)
class Counters:
    """Totals since the process began. Subtract two to see what happened between them."""

    allocations: int  # device and pinned
    live_allocations: int
    live_bytes: int
    graph_launches: int
    kernel_launches: int  # by the host, outside any graph
    kernels_run: int  # this and the following count work once it has run, in a graph or not
    network_runs: int
    synchronisations: int
    uploads: int
    bytes_to_device: int
    downloads: int
    bytes_to_host: int
    mapped_bytes_read: int  # by kernels, from pinned memory
    mapped_bytes_written: int

    def __sub__(self, earlier):
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(earlier), strict=True)
        return Counters(*(now - then for now, then in pairs))


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def counters():
    values = (ctypes.c_uint64 * len(dataclasses.fields(Counters)))()
    driver().emuCounters(values)
    return Counters(*values)


def seed(value):
    """Start another sequence of block and thread orders."""
    driver().emuSeed(ctypes.c_uint64(value))


def clear_fault():
    """Forget a fault, which otherwise fails every later call as it does on a GPU."""
    driver().emuClearFault()
