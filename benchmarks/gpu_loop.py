"""The whole call and `stream()`, beside the bare engine, the bus and the peers. Run by gpu_check."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
import pycuda.driver as cuda

from benchmarks.gpu_peers import Row, trtutils_call, ultralytics_call
from benchmarks.nano import nano_bundle
from benchmarks.scenes import FRAME_SIZES
from benchmarks.timing import wall_time
from lookonce import Bundle, Detector
from lookonce.cuda.gpu import Graph, new_stream, open_gpu
from lookonce.cuda.network import Network, Tensor
from lookonce.frames import Pixels
from lookonce_export.build import build


def measure(
    models: list[Bundle], picture: Pixels, batches: tuple[int, ...], repeats: int, folder: Path
) -> Iterator[Row]:
    made_up = [nano_bundle(folder / f"made-up-nano-batch{batch}", batch) for batch in batches]
    for bundle in made_up + models:
        (engine,) = build(bundle, "fp16", device="cuda")
        plan, batch = engine.read_plan(bundle), engine.batch
        engine_us = _engine_us(plan, bundle, batch, repeats)
        with Detector(bundle, "cuda", "fp16") as detector:
            for size, (height, width) in FRAME_SIZES.items():
                frame = cv2.resize(picture, (width, height))
                pinned = detector.frame_buffer(*frame.shape)
                pinned[...] = frame
                row: Row = {"model": bundle.path.name, "frame": size, "batch": batch, "engine_us": engine_us}
                row["copy"] = _copy_time(frame, repeats)
                for name, source in ("lookonce", frame), ("lookonce_pinned", pinned):
                    call = partial(detector, source) if batch == 1 else partial(detector.batch, [source] * batch)
                    row[name] = wall_time(call, repeats)
                    row[name]["stream_fps"] = _stream_fps(detector, source, repeats)
                row["stages_ms"] = [detector.profile(*[frame] * batch) for _ in range(2)][-1]
                row["ultralytics"] = ultralytics_call(plan, bundle.spec, [frame] * batch, folder, -(-repeats // 4))
                for timed in row["lookonce"], row["lookonce_pinned"], row["ultralytics"]:
                    if "median_us" in timed:
                        timed["outside_engine_us"] = round(timed["median_us"] - engine_us, 2)
                if bundle is made_up[0]:
                    row["trtutils"] = trtutils_call(frame, folder, -(-repeats // 4))
                yield row


def _engine_us(plan: bytes, bundle: Bundle, batch: int, repeats: int) -> float:
    """The bare engine's graph, launched back to back."""
    with open_gpu(), closing(Network(plan, bundle.spec, batch)) as network:
        graph = Graph(network.stream, network.enqueue)
        for _ in range(2):  # the first round warms up
            started = perf_counter()
            for _ in range(repeats):
                graph.launch()
            network.stream.synchronize()
        elapsed = perf_counter() - started
        graph.close()
    return round(elapsed * 1e6 / repeats, 2)


def _copy_time(frame: Pixels, repeats: int) -> Row:
    """One whole frame to the GPU by the driver alone, from ordinary and from pinned memory."""
    with open_gpu() as gpu:
        stream, target, pinned = new_stream(), Tensor(frame.shape, np.uint8), gpu.pinned(frame.shape)
        pinned[...] = frame

        def copy(source: Pixels) -> None:
            cuda.memcpy_htod_async(target.address, source, stream)
            stream.synchronize()

        return {
            "pageable": wall_time(partial(copy, frame), repeats),
            "pinned": wall_time(partial(copy, pinned), repeats),
        }


def _stream_fps(detector: Detector, frame: Pixels, repeats: int) -> float:
    frames = [frame] * repeats * detector.batch_size
    started = perf_counter()
    count = len(list(detector.stream(frames) if detector.batch_size == 1 else detector.batch(frames)))
    return round(count / (perf_counter() - started), 1)
