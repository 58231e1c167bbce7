"""Ultralytics and trtutils on the GPU, given the same tensors and engines as lookonce."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.nano import nano_graph
from benchmarks.scenes import COCO_NANO, scene
from benchmarks.timing import wall_time
from lookonce.cuda import trt
from lookonce.cuda.gpu import open_gpu
from lookonce.cuda.network import Network
from lookonce.spec import ModelSpec, OutputSpec
from lookonce_export.plan import build_plan

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")

Row = dict[str, Any]


def if_it_runs(measure: Callable[..., Row]) -> Callable[..., Row]:
    """A peer that is not installed, or fails on this machine, is marked so and costs no other figure."""

    @wraps(measure)
    def marked(*arguments: Any) -> Row:
        try:
            return measure(*arguments)
        except Exception as error:
            return {"did_not_run": f"{type(error).__name__}: {error}"[:300]}

    return marked


@if_it_runs
def ultralytics_nms(outputs: NDArray[Any], score: float, multi_label: bool, repeats: int) -> Row:
    """From the output tensor on the GPU to boxes on the host."""
    import torch
    import torchvision  # noqa: F401  (Ultralytics uses its NMS kernel only once it is imported)
    from ultralytics.utils.nms import non_max_suppression

    original = torch.from_numpy(outputs).cuda()
    tensor = original.clone()

    def restore() -> None:  # it overwrites its input
        tensor.copy_(original)
        torch.cuda.synchronize()

    def call() -> None:
        for boxes in non_max_suppression(tensor, score, 0.5, multi_label=multi_label, max_time_img=10):
            boxes.cpu()

    return wall_time(call, repeats, before=restore)


@if_it_runs
def ultralytics_call(plan: bytes, spec: ModelSpec, frames: list[Any], folder: Path, repeats: int) -> Row:
    """`predict` on our own plan, behind the header that its engine files have."""
    from ultralytics import YOLO

    if spec.output.layout != "columns":
        raise ValueError("it reads only its own output layout")
    sys.modules.setdefault("tensorrt", trt.module())
    size = [spec.input.height, spec.input.width]
    described = {"task": "detect", "stride": 32, "batch": len(frames), "imgsz": size}
    header = json.dumps({**described, "names": dict(enumerate(spec.class_names))}).encode()
    path = folder / "ultralytics.engine"
    path.write_bytes(len(header).to_bytes(4, "little") + header + plan)
    model = YOLO(path, task="detect")

    def call() -> None:
        for result in model.predict(frames, imgsz=size, conf=spec.score, iou=spec.iou, verbose=False):
            result.boxes.data.cpu()

    return wall_time(call, repeats)


@if_it_runs
def trtutils_call(frame: Any, folder: Path, repeats: int) -> Row:
    """It has no NMS of its own, so it gets the made-up nano with an end-to-end output, and that engine's time."""
    sys.modules.setdefault("tensorrt", trt.module())
    from trtutils.impls.yolo import YOLO

    spec = replace(COCO_NANO, output=OutputSpec("labelled", 300, "xyxy", nms=False))
    path = folder / "trtutils.engine"
    if not path.exists():
        path.write_bytes(build_plan(nano_graph(scene(spec, "sparse"), half=False).SerializeToString()))
    with open_gpu(), closing(Network(path.read_bytes(), spec, 1)) as network:
        engine_us = network.latency_ms() * 1000
    model = YOLO(path, preprocessor="cuda", conf_thres=spec.score, warmup=True)
    row = wall_time(lambda: model.end2end(np.asarray(frame)), repeats)
    return {**row, "outside_engine_us": round(row["median_us"] - engine_us, 2)}
