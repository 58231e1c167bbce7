"""A made-up network of a YOLO nano's shape and cost, for machines that have no model file."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from benchmarks.scenes import COCO_NANO, scene
from lookonce.bundle import Bundle
from lookonce.cpu import open_session


def nano_graph(result: NDArray[np.float32], batch: int | str = 1, half: bool = True) -> onnx.ModelProto:
    """640×640 in, 40 convolutions with random weights, and `result` out: its boxes are those of a real scene."""
    rng, dtype = np.random.default_rng(0), np.float16 if half else np.float32
    nodes, constants = [], []

    def node(operator: str, *inputs: str | NDArray[np.generic], **attributes: object) -> str:
        names = [value if isinstance(value, str) else f"t{len(nodes)}.{i}" for i, value in enumerate(inputs)]
        constants.extend(
            numpy_helper.from_array(v, n) for v, n in zip(inputs, names, strict=True) if not isinstance(v, str)
        )
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(source: str, channels_in: int, channels_out: int, stride: int = 1) -> str:
        weight = rng.normal(0, (1 / (9 * channels_in)) ** 0.5, (channels_out, channels_in, 3, 3)).astype(dtype)
        linear = node("Conv", source, weight, strides=[stride, stride], pads=[1] * 4)
        return node("Mul", linear, node("Sigmoid", linear))

    features, channels, heads = "images", 3, []
    for width, depth in (16, 0), (32, 2), (48, 10), (96, 10), (128, 10):
        features, channels = convolve(features, channels, width, stride=2), width
        for _ in range(depth):
            features = convolve(features, width, width)
        if depth > 2:
            heads.append(node("Reshape", convolve(features, width, 84), np.array([0, 84, -1])))
    # Too small to change a box, but the engine has to compute it.
    trace = node("Mul", node("Cast", node("Concat", *heads, axis=2), to=TensorProto.FLOAT), np.array(1e-12, np.float32))
    if result.shape != COCO_NANO.output_shape:
        trace = node("ReduceMax", trace, np.array([1, 2]))
    node("Add", trace, result[None])
    nodes[-1].output[0] = "output0"

    input_type = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    source = helper.make_tensor_value_info("images", input_type, [batch, *COCO_NANO.input_shape])
    output = helper.make_tensor_value_info("output0", TensorProto.FLOAT, [batch, *result.shape])
    graph = helper.make_graph(nodes, "nano", [source], [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def nano_bundle(path: Path, fixed_batch: int) -> Bundle:
    """A bundle of that network, looking at a sparse scene."""
    result = scene(COCO_NANO, "sparse")
    fp32, fp16 = (nano_graph(result, fixed_batch, half).SerializeToString() for half in (False, True))
    probe = np.zeros((1, *COCO_NANO.input_shape), np.float32)
    (expected,) = open_session(nano_graph(result, half=False).SerializeToString()).run(None, {"images": probe})
    return Bundle.create(path, COCO_NANO, {"fp32": fp32, "fp16": fp16}, (probe, expected), fixed_batch=fixed_batch)
