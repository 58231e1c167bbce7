"""Run each piece of CUDA code twice, right and with a mistake, and print how each run ended, as JSON."""

import functools
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import emulated_gpu
import numpy as np
import onnx.parser
import pycuda.driver as cuda
import tensorrt_rtx as trt
from cuda.bindings import driver

from rig import COUNT, VALUES, Reversal, capture, checked, context, cubin, new_stream, pinned

PAIRS = {}


def pair(function):
    PAIRS[function.__name__] = function


def kernel_pair(name, broken):
    work = Reversal(name)
    work.launch(broken)
    work.check()


for name in re.findall(r"^PAIR\((\w+)\)", Path(__file__).with_name("pairs.cu").read_text(), re.MULTILINE):
    PAIRS[name] = functools.partial(kernel_pair, name)


@pair
def missing_stream_wait(broken):
    work, host = Reversal(), pinned(VALUES + 1)
    cuda.memcpy_htod_async(work.source, host, work.other_stream)
    if not broken:
        work.stream.wait_for_event(cuda.Event().record(work.other_stream))
    work.launch()
    work.check(host[::-1])


@pair
def overwrite_while_in_use(broken):
    work = Reversal()
    work.launch()
    if not broken:
        work.other_stream.wait_for_event(cuda.Event().record(work.stream))
    cuda.memset_d32_async(work.source, 0, COUNT, work.other_stream)
    work.check()  # right even when broken, in the order that happened to run
    work.other_stream.synchronize()


@pair
def host_memory_reused(broken):
    work, host = Reversal(), pinned(VALUES)
    cuda.memcpy_htod_async(work.source, host, work.stream)
    work.launch()
    if not broken:
        work.stream.synchronize()
    host[:] = 0
    work.check()


@pair
def result_read_too_soon(broken):
    work, host = Reversal(), pinned(VALUES)
    work.target = host.base.get_device_pointer()
    work.launch()
    if not broken:
        cuda.Event().record(work.stream).synchronize()
    assert (host == VALUES[::-1]).all(), "wrong result"


@pair
def no_context(broken):
    work = Reversal()

    def launch_in_context():
        context.push()
        work.launch()
        context.pop()

    with ThreadPoolExecutor() as pool:
        pool.submit(work.launch if broken else launch_in_context).result()
    work.check()


@pair
def use_after_free(broken):
    work = Reversal()
    graph = capture(work.stream, work.launch)
    if broken:
        work.source.free()
    checked(driver.cuGraphLaunch(graph, work.stream.handle))
    work.check()


@pair
def copy_out_of_bounds(broken):
    work = Reversal()
    cuda.memcpy_htod(int(work.target) + 4 * broken, VALUES)
    work.check(VALUES)


@pair
def block_over_launch_bounds(broken):
    work = Reversal()
    work.launch(threads=COUNT + broken)
    work.check()


@pair
def wrong_arguments(broken):
    work = Reversal()
    work.kernel = cuda.module_from_buffer(cubin("pairs.cu")).get_function("skipped_barrier")
    work.kernel.prepare("PPq" if broken else "PPi")
    work.launch()
    work.check()


@pair
def wrong_architecture(broken):
    with mock.patch.dict(os.environ, EMULATOR_CAPABILITY="8.7" if broken else "8.9"):
        cuda.module_from_buffer(cubin("pairs.cu"))


def captured_pair(step, broken):
    work = Reversal()
    graph = capture(work.stream, lambda: (work.launch(), broken and step(work)))
    checked(driver.cuGraphLaunch(graph, work.stream.handle))
    work.check()


PAIRS["synchronise_in_capture"] = functools.partial(captured_pair, lambda work: work.stream.synchronize())
PAIRS["allocate_in_capture"] = functools.partial(captured_pair, lambda work: cuda.mem_alloc(4))


@pair
def unjoined_capture(broken):
    work = Reversal()

    def fork():
        work.other_stream.wait_for_event(cuda.Event().record(work.stream))
        cuda.memset_d32_async(work.target, 7, COUNT, work.other_stream)
        if not broken:
            work.stream.wait_for_event(cuda.Event().record(work.other_stream))

    checked(driver.cuGraphLaunch(capture(work.stream, fork), work.stream.handle))
    work.check(7)


class Logger(trt.ILogger):
    def log(self, severity, message):
        self.last = message


LOGGER = Logger()


@functools.cache
def plan():
    """The real builder's plan for y = x + x, with one or two rows."""
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> double (float[N, 64] x) => (float[N, 64] y) { y = Add(x, x) }'
    )
    builder = trt.Builder(LOGGER)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, LOGGER)
    assert parser.parse(model.SerializeToString())
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("x", (1, 64), (2, 64), (2, 64))
    config.add_optimization_profile(profile)
    return bytes(builder.build_serialized_network(network, config))


def network_pair(mistake, broken):
    def made(name):
        return broken and mistake == name

    engine = trt.Runtime(LOGGER).deserialize_cuda_engine(plan()[:-1] if made("damaged_plan") else plan())
    assert engine, LOGGER.last
    execution, stream = engine.create_execution_context(), new_stream()
    x, y = cuda.mem_alloc(4 * COUNT), cuda.mem_alloc(4 * COUNT - made("small_output"))

    def enqueue():
        assert execution.execute_async_v3(stream.handle), LOGGER.last

    if not made("unset_shape"):
        assert execution.set_input_shape("x", (2 + made("shape_outside_profile"), 64)), LOGGER.last
        assert tuple(execution.get_tensor_shape("y")) == (2, 64)
    execution.set_tensor_address("x", int(x))
    if not made("unset_address"):
        execution.set_tensor_address("y", int(y))
    cuda.memset_d32_async(x, 0, COUNT - made("unwritten_input"), stream)
    if not made("captured_first_run"):
        enqueue()
        stream.synchronize()
    with mock.patch.dict(os.environ, EMULATOR_NO_CAPTURE=str(int(made("uncapturable_network")))):
        graph = capture(stream, enqueue)
    values = VALUES.astype(np.float32)
    cuda.memcpy_htod_async(x, values, stream)
    checked(driver.cuGraphLaunch(graph, stream.handle))
    stream.synchronize()
    assert (cuda.from_device_like(y, values) == 2 * values).all(), "wrong result"
    assert "onnxruntime" not in sys.modules


def outcome(name, broken):
    run = PAIRS.get(name) or functools.partial(network_pair, name.removeprefix("network_"))
    try:
        run(broken)
    except (cuda.Error, AssertionError) as error:
        return str(error)
    finally:
        emulated_gpu.clear_fault()
    return "ok"


if __name__ == "__main__":
    print(json.dumps({name: [outcome(name, False), outcome(name, True)] for name in sys.argv[1:]}))
