"""Each kernel's time by itself, at the shipped block sizes and at other candidates. Run by gpu_check."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from benchmarks.gpu_peers import Row, ultralytics_nms
from benchmarks.rig import Rig
from benchmarks.scenes import COCO_NANO, FRAME_SIZES, OBJECTS, YOLOV1, scene
from benchmarks.timing import spread, wall_time
from lookonce.bundle import Bundle
from lookonce.cpu import open_session
from lookonce.cuda.compiler import BLOCK_SIZES, BlockSizes
from lookonce.cuda.gpu import Graph, open_gpu
from lookonce.cuda.network import Tensor
from lookonce.cuda.parameters import sampling
from lookonce.frames import Frame, Pixels
from lookonce.postprocess import postprocess
from lookonce.preprocess import place, preprocess
from lookonce.selection import Selection
from lookonce.spec import ModelSpec

CANDIDATES = (
    BlockSizes((32, 8), 128, 1024),
    BlockSizes((128, 2), 512, 1024),
    BlockSizes((32, 4), 256, 512),
    BlockSizes((128, 4), 256, 256),
)
SCORES = ((0.25, False), (0.001, True))  # with multi_label as `run` and `eval` set it


def measure(models: list[Bundle], picture: Pixels, batches: tuple[int, ...], repeats: int) -> Iterator[Row]:
    with open_gpu():
        yield _floors(repeats)
        for batch, size, name in product(batches, FRAME_SIZES, ("bgr", "nv12")):
            yield _preprocess(size, name, batch, BLOCK_SIZES, repeats)
        outputs = {f"8400x80 {kind}": (COCO_NANO, scene(COCO_NANO, kind)) for kind in OBJECTS}
        outputs |= {f"7x7x30 {kind}": (YOLOV1, scene(YOLOV1, kind)) for kind in OBJECTS}
        outputs |= {f"{model.path.name} real": (model.spec, _real_output(model, picture)) for model in models}
        for batch, (name, (spec, output)), (score, multi_label) in product(batches, outputs.items(), SCORES):
            multi_label |= spec is YOLOV1
            stacked = np.stack([output] * batch)
            row = _postprocess(name, spec, stacked, score, multi_label, BLOCK_SIZES, repeats)
            if spec.output.layout == "columns":
                row["ultralytics"] = ultralytics_nms(stacked, score, multi_label, -(-repeats // 10))
            yield row
        for blocks in CANDIDATES:
            yield _preprocess("1080p", "bgr", 1, blocks, repeats)
            for name, (score, multi_label) in product(("8400x80 sparse", "7x7x30 sparse"), SCORES):
                spec, output = outputs[name]
                yield _postprocess(name, spec, output[None], score, multi_label or spec is YOLOV1, blocks, repeats)


def _gpu_time(stream: Any, enqueue: Callable[[], object], repeats: int) -> Row:
    """The median of ten runs in a row, where a graph's own launch counts little; and single runs, for the tail."""
    in_a_row, single = (_graph_time(stream, enqueue, repeats, runs) for runs in (min(10, repeats), 1))
    return {"median_us": in_a_row["median_us"], "with_its_launch": single}


def _graph_time(stream: Any, enqueue: Callable[[], object], repeats: int, runs: int) -> dict[str, float]:
    """One run's time, by CUDA events around a graph of `runs`."""

    def enqueue_all() -> None:
        for _ in range(runs):
            enqueue()

    graph, start, end = Graph(stream, enqueue_all), cuda.Event(), cuda.Event()
    times_us = []
    for _ in range(repeats // 10 + repeats):
        start.record(stream)
        graph.launch()
        end.record(stream).synchronize()
        times_us.append(start.time_till(end) * 1000 / runs)
    graph.close()
    return spread(times_us[-repeats:])


def _floors(repeats: int) -> Row:
    """What no kernel can beat here: the time of one with nothing to do, and the memory's bandwidth."""
    rig = Rig(replace(YOLOV1, input=replace(YOLOV1.input, height=1, width=1)))
    rig.preprocess([Frame(np.zeros((1, 1), np.uint8), "gray")])
    source, target = (Tensor((2**27,), np.uint8).write(0, rig.stream) for _ in range(2))
    copy = partial(cuda.memcpy_dtod_async, target.address, source.address, source.nbytes, rig.stream)
    return {
        "kernel": "floors",
        "one_pixel_kernel": _gpu_time(rig.stream, rig.enqueue_preprocess, repeats),
        "bytes_per_us": round(2 * source.nbytes / _gpu_time(rig.stream, copy, -(-repeats // 10))["median_us"]),
    }


def _preprocess(size: str, pixel_format: Any, batch: int, blocks: BlockSizes, repeats: int) -> Row:
    height, width = FRAME_SIZES[size]
    shape = (height, width, 3) if pixel_format == "bgr" else (height * 3 // 2, width)
    frame = Frame(np.random.default_rng(0).integers(0, 256, shape, np.uint8), pixel_format)
    rig = Rig(COCO_NANO, batch, np.float16, blocks)
    error = np.abs(rig.preprocess([frame] * batch) - preprocess(COCO_NANO.input, frame)[0]).max() * 255
    rows = len(sampling(COCO_NANO.input, height, width, False).rows)
    return {
        "kernel": "preprocess",
        "case": f"{size} {pixel_format}",
        "batch": batch,
        "blocks": asdict(blocks),
        "correct": bool(error <= 1.2),  # a grey level, and FP16's rounding
        "bytes": batch * rows * width * (3 if pixel_format == "bgr" else 2) + rig.input.nbytes,
        "gpu": _gpu_time(rig.stream, rig.enqueue_preprocess, repeats),
    }


def _postprocess(
    name: str, spec: ModelSpec, outputs: NDArray[Any], score: float, multi_label: bool, blocks: BlockSizes, repeats: int
) -> Row:
    batch, frame = len(outputs), Frame(np.zeros((1080, 1920), np.uint8), "gray")
    rig, selection = Rig(spec, batch, blocks=blocks), Selection.of(spec, score=score, iou=0.5, multi_label=multi_label)
    found = rig.postprocess(outputs, [frame] * batch, selection)[-1]
    expected = postprocess(spec, outputs[-1], place(spec.input, frame.height, frame.width), selection)
    graph = Graph(rig.stream, rig.enqueue_postprocess)

    def call() -> None:
        graph.launch()
        rig.stream.synchronize()
        for image in range(batch):
            rig.results.read(image)

    row = {
        "kernel": "decode+nms",
        "case": name,
        "score": score,
        "batch": batch,
        "blocks": asdict(blocks),
        "kept": len(found),
        "correct": np.array_equal(found.confidence, expected.confidence)
        and np.allclose(found.xyxy, expected.xyxy, atol=0.01),
        "bytes": outputs.nbytes,
        "gpu": _gpu_time(rig.stream, rig.enqueue_postprocess, repeats),
        "call": wall_time(call, repeats),  # to boxes on the host: the figure to set beside Ultralytics'
    }
    graph.close()
    return row


def _real_output(model: Bundle, picture: Pixels) -> NDArray[np.float32]:
    session = open_session(model.read_graph("fp32"))
    inputs = np.stack([preprocess(model.spec.input, picture)[0]] * (model.fixed_batch or 1))
    return session.run(None, {session.get_inputs()[0].name: inputs})[0][0]
