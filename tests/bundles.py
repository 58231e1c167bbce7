"""Small made-up bundles, for tests that need a working model but no training."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lookonce.bundle import Bundle
from lookonce.cpu import open_session
from lookonce.spec import InputSpec, ModelSpec, OutputSpec

COLOURS = ("red", "green", "blue")
CELL = 8


def colour_graph(size, batch="batch"):
    """A detector of colours: each 8×8 cell is a 12×12 box, scored by how far one channel exceeds the others."""
    y, x = (np.mgrid[: size // CELL, : size // CELL].reshape(2, -1) + 0.5) * CELL
    boxes = np.zeros((1, 7, len(x)), np.float32)
    boxes[0, :4] = x, y, np.full_like(x, 12), np.full_like(x, 12)
    weight = np.zeros((7, 3, CELL, CELL), np.float32)
    weight[4:] = (np.eye(3) * 1.5 - 0.5)[:, :, None, None] / CELL**2
    constants = {"weight": weight, "boxes": boxes, "shape": np.array([0, 7, len(x)])}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["images", "weight"], ["excess"], strides=[CELL, CELL]),
            helper.make_node("Relu", ["excess"], ["scores"]),
            helper.make_node("Reshape", ["scores", "shape"], ["flat"]),
            helper.make_node("Add", ["flat", "boxes"], ["output"]),
        ],
        "colours",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [batch, 3, size, size])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [batch, 7, len(x)])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def colour_bundle(path, size=64, fixed_batch=None):
    """An FP32 bundle that finds red, green and blue patches."""
    spec = ModelSpec(InputSpec(size, size), OutputSpec("columns", (size // CELL) ** 2), COLOURS)
    graph = colour_graph(size, fixed_batch or "batch").SerializeToString()
    probe = np.random.default_rng(0).random((fixed_batch or 1, 3, size, size), np.float32)
    (output,) = open_session(graph).run(None, {"images": probe})
    return Bundle.create(path, spec, {"fp32": graph}, (probe[:1], output[:1]), fixed_batch=fixed_batch)


def colour_frame(seed, height=120, width=160):
    """A BGR frame of noisy grey with a few coloured patches."""
    rng = np.random.default_rng(seed)
    frame = rng.integers(90, 130, (height, width, 3), np.uint8)
    side = max(height, width) // 5
    for channel in rng.integers(0, 3, 4):
        top, left = rng.integers(0, max(1, height - side)), rng.integers(0, max(1, width - side))
        patch = frame[top : top + side, left : left + side]
        patch //= 8
        patch[..., channel] += 220
    return frame


def assert_same_boxes(found, expected, pixels=1e-3, score=1e-3):
    """The same boxes in the same order. Where `score` allows rounding, near ties may come in any order."""
    assert len(found) == len(expected)
    np.testing.assert_allclose(found.confidence, expected.confidence, rtol=0, atol=score)
    if score and len(found):
        distance = np.abs(found.xyxy - expected.xyxy[:, None]).max(axis=2)
        distance[expected.class_id[:, None] != found.class_id] = np.inf
        found = found[distance.argmin(axis=1)]
    np.testing.assert_array_equal(found.class_id, expected.class_id)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, rtol=0, atol=pixels)
