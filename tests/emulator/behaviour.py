"""Run correct CUDA code, and print what it gave, as JSON."""

import dataclasses
import json
import os
from unittest import mock

import emulated_gpu
import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver

from rig import VALUES, Reversal, capture, checked, kernel, pinned


def intrinsics():
    rows = pinned(np.zeros((11, 96), np.int64))
    kernel("intrinsics", "intrinsics.cu", "P").prepared_call((1, 1), (16, 8, 1), rows.base.get_device_pointer())
    cuda.Context.synchronize()
    return rows.tolist()


def arrival_order(seed):
    count, order = cuda.to_device(np.zeros(1, np.int32)), cuda.mem_alloc(4 * 512)
    function = kernel("arrival_order", "intrinsics.cu", "PP")
    emulated_gpu.seed(seed)
    function.prepared_call((8, 1), (64, 1, 1), count, order)
    return cuda.from_device(order, 512, np.int32).tolist()


def three_graph_launches():
    work, host = Reversal(), pinned(VALUES)
    before = emulated_gpu.counters()
    graph = capture(work.stream, work.launch)
    for _ in range(3):
        cuda.memcpy_htod_async(work.source, host, work.stream)
        checked(driver.cuGraphLaunch(graph, work.stream.handle))
    work.check()
    cuda.mem_alloc(4).free()
    return dataclasses.asdict(emulated_gpu.counters() - before)


def done_at_once(eager):
    work = Reversal()
    with mock.patch.dict(os.environ, EMULATOR_EAGER=eager):
        work.launch()
    return [work.stream.is_done(), work.stream.is_done()]


def event_in_mid_graph():
    """What the host sees of the work before and after the event, once it has waited for it."""
    work, marks, event = Reversal(), pinned(np.zeros(2, np.int32)), checked(driver.cuEventCreate(0))
    address = marks.base.get_device_pointer()

    def enqueue():
        cuda.memset_d32_async(address, 1, 1, work.stream)
        checked(driver.cuEventRecordWithFlags(event, work.stream.handle, 1))
        cuda.memset_d32_async(address + 4, 1, 1, work.stream)

    checked(driver.cuGraphLaunch(capture(work.stream, enqueue), work.stream.handle))
    checked(driver.cuEventSynchronize(event))
    return marks.tolist()


def copy_of_two_columns():
    rows, target = cuda.Memcpy2D(), cuda.mem_alloc(8 * 16)
    rows.set_src_host(VALUES)
    rows.set_dst_device(target)
    rows.src_pitch, rows.src_x_in_bytes, rows.dst_pitch, rows.width_in_bytes, rows.height = 32, 4, 8, 8, 16
    rows(aligned=False)
    return cuda.from_device(target, (16, 2), np.int32).tolist()


if __name__ == "__main__":
    device = cuda.Device(0)
    results = {
        "intrinsics": intrinsics(),
        "orders": [arrival_order(seed) for seed in (1, 1, 2)],
        "counters": three_graph_launches(),
        "done": [done_at_once("0"), done_at_once("1")],
        "marks": event_in_mid_graph(),
        "columns": copy_of_two_columns(),
        "fresh": cuda.from_device(cuda.mem_alloc(4), 1, np.int32).item(),
        "device": [device.name(), device.compute_capability(), device.integrated],
    }
    print(json.dumps(results))
