"""A small detector of colours with every structure that Q/DQ placement has a rule for, and data for it."""

import cv2
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lookonce import Bundle, Detector
from lookonce.spec import InputSpec, ModelSpec, OutputSpec
from lookonce_export.graph import make_model
from lookonce_export.package import run_graph
from tests.bundles import CELL, COLOURS, colour_frame

SIZE = 64


class Builder:
    """Each node is named as its output is."""

    def __init__(self):
        self.nodes, self.constants, self.random = [], {}, np.random.default_rng(0)

    def node(self, op, name, *inputs, **attributes):
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}.{index}")
            if not isinstance(value, str):
                self.constants[names[-1]] = value.astype(np.float32) if value.dtype.kind == "f" else value
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def noise(self, *shape):
        return self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    def conv(self, name, source, weight, bias=None, activation="Relu", **attributes):
        pads = [weight.shape[-1] // 2 * (weight.shape[-1] % 2)] * 4
        self.node("Conv", name, source, weight, *([] if bias is None else [bias]), pads=pads, **attributes)
        if activation == "SiLU":
            return self.node("Mul", f"{name}.act", name, self.node("Sigmoid", f"{name}.gate", name))
        return self.node(activation, f"{name}.act", name) if activation else name

    def model(self, input_shape, output_shape, batch="batch"):
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, *shape])]
            for name, shape in (("images", input_shape), (self.nodes[-1].output[0], output_shape))
        )
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        return make_model(helper.make_graph(self.nodes, "test", *ends, constants))


def detector_model(batch="batch"):
    """The layer `fragile` reads a tensor in which one huge channel leaves the colours no INT8 levels."""
    b = Builder()
    excess = np.zeros((4, 3, CELL, CELL))
    excess[:3] = 8 * (np.eye(3) * 1.5 - 0.5)[:, :, None, None] / CELL**2
    stem = b.conv("stem", "images", excess, np.array([0.0, 0, 0, 3000]), "SiLU", strides=[CELL, CELL])
    colours = b.conv("fragile", stem, np.eye(3, 4)[..., None, None] / 8)

    wide = b.conv("widen", colours, b.noise(32, 3, 1, 1), b.noise(32), "SiLU")
    b.nodes.append(helper.make_node("Split", [wide], ["left", "right"], "split", axis=1, num_outputs=2))
    inner = b.conv("inner", "right", b.noise(16, 16, 3, 3) * np.geomspace(0.1, 1, 16)[:, None, None, None])
    inner = b.conv("depthwise", inner, b.noise(16, 1, 3, 3), b.noise(16) / 9, group=16)
    total = b.node("Add", "residual", "right", b.conv("branch", inner, b.noise(16, 16, 3, 3), activation="SiLU"))
    pooled = b.node("MaxPool", "pool", total, kernel_shape=[2, 2], strides=[2, 2])
    grown = b.node("Resize", "resize", pooled, "", np.array([1.0, 1, 2, 2]), mode="nearest")
    joined = b.node("Concat", "concat", colours, "left", total, grown, axis=1)

    weight = b.noise(7, 51, 1, 1) / 50
    weight[4:, :3, 0, 0] = 6 * np.eye(3)
    head = b.conv("head", joined, weight, np.array([0.0, 0, 0, 0, -3, -3, -3]), activation=None)
    flat = b.node("Reshape", "flat", head, np.array([0, 7, -1]))
    y, x = (np.mgrid[: SIZE // CELL, : SIZE // CELL].reshape(2, -1) + 0.5) * CELL
    anchors = np.stack([x, y, np.full_like(x, 12), np.full_like(x, 12), *np.zeros((3, len(x)))])
    b.node("Add", "output", b.node("Sigmoid", "scores", flat), anchors)
    return b.model((3, SIZE, SIZE), (7, len(x)), batch)


def detector_bundle(path, class_names=COLOURS, fixed_batch=None):
    spec = ModelSpec(InputSpec(SIZE, SIZE), OutputSpec("columns", (SIZE // CELL) ** 2), tuple(class_names))
    graph = detector_model(fixed_batch or "batch").SerializeToString()
    probe = np.random.default_rng(0).random((fixed_batch or 1, 3, SIZE, SIZE), np.float32)
    return Bundle.create(path, spec, {"fp32": graph}, (probe[:1], run_graph(graph, probe)[:1]), fixed_batch=fixed_batch)


def write_pictures(folder, seeds, name="{:03}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(seed) for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        path.write_bytes(cv2.imencode(".png", colour_frame(seed))[1].tobytes())
    return paths


def write_dataset(folder, bundle, splits):
    """A YOLO dataset whose labels are the float model's surer boxes. `splits` is name → seeds."""
    with Detector(bundle, "cpu", score=0.4) as detector:
        for split, seeds in splits.items():
            (folder / split / "labels").mkdir(parents=True)
            for path in write_pictures(folder / split / "images", seeds):
                found = detector(cv2.imread(str(path)))
                corners = found.xyxy / (160, 120, 160, 120)
                boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
                rows = np.column_stack([found.class_id, boxes])
                np.savetxt(folder / split / "labels" / f"{path.stem}.txt", rows, fmt="%d %.5f %.5f %.5f %.5f")
    paths = "".join(f"{split}: {split}/images\n" for split in splits)
    (folder / "data.yaml").write_text(f"{paths}names: {list(bundle.spec.class_names)}\n")
    return folder
