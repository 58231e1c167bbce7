"""Small ONNX graphs shaped as each family's exporter writes them.

All hold one detector: a stride-32 cell that is pure red, green or blue is a box of class 0, 1 or 2. Each takes its
family's own pixels, so a wrong channel order or scale gives a wrong class or none.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lookonce import Detector

SIZE = 128
NAMES = ("red", "green", "blue")
ULTRALYTICS = {"task": "detect", "stride": "32", "imgsz": "[128, 128]", "names": str(dict(enumerate(NAMES)))}
YOLOV5 = {"stride": "32", "names": ULTRALYTICS["names"]}
RED_BOX = (128, 64, 192, 128)

STEM_GAIN = 8
_STRIDES = (8, 16, 32)
_STEMS = {  # weight and bias that turn the input into RGB from 0 to 1
    "unit": (np.eye(3), np.zeros(3)),
    "raw": (np.eye(3)[::-1] / 255, np.zeros(3)),
    "imagenet": (np.diag((0.229, 0.224, 0.225)), np.array((0.485, 0.456, 0.406))),
}


def red_frame():
    """A grey BGR frame whose red square fills one cell, with the picture centred or at the top left."""
    frame = np.full((128, 256, 3), 114, np.uint8)
    left, top, right, bottom = RED_BOX
    frame[top:bottom, left:right] = (0, 0, 255)
    return frame


def assert_finds_red(bundle, precision="fp32", score=0.99, device="cpu"):
    with Detector(bundle, device=device, precision=precision) as detector:
        found = detector(red_frame())
    np.testing.assert_allclose(found.xyxy, [RED_BOX], atol=0.1)
    np.testing.assert_array_equal(found.class_id, [0])
    np.testing.assert_allclose(found.confidence, [score], atol=0.01)


class Net:
    """A graph under construction. `net.Add(a, 1.0)` appends a node, and returns its output's name."""

    def __init__(self, pixels="unit", classes=3, prefix="/model.22/", gain=STEM_GAIN, divide_by=None):
        self.nodes, self.weights, self.prefix, self.classes, self.gain = [], [], prefix, classes, gain
        weight, bias = _STEMS[pixels]
        source = self.Div("images", float(divide_by)) if divide_by else "images"
        self.features = self.Relu(self.Conv(source, weight[:, :, None, None] * gain, bias * gain))

    def __getattr__(self, op):
        def append(*inputs, outputs=1, **attributes):
            name = f"{self.prefix}{op}_{len(self.nodes)}"
            results = [f"{name}_output_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op, list(map(self._tensor, inputs)), results, name, **attributes))
            return results[0] if outputs == 1 else results

        return append

    def _tensor(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"constant_{len(self.weights)}"))
        return self.weights[-1].name

    def cut(self, tensor, start, end, axis=1):
        return self.Slice(tensor, [start], [end], [axis])

    def head(self, stride, box, objectness, fires=True):
        """(batch, values, cells): the constant `box`, then the logits of any objectness and of the classes."""
        first_class = len(box) + objectness
        weight = np.zeros((first_class + self.classes, 3, stride, stride))
        weight[first_class:] = (np.eye(3) * 30 - 10)[: self.classes, :, None, None] / stride**2 / self.gain
        bias = np.array([*box, *[6.0] * objectness, *[-15.0 if stride == 32 and fires else -30.0] * self.classes])
        if objectness and self.classes == 1:  # the objectness finds the box, and the class score is untrained
            weight[4], bias[4], weight[5], bias[5] = weight[5], bias[5], 0, 1
        maps = self.Conv(self.features, weight, bias, strides=[stride, stride])
        return self.Reshape(maps, [0, len(bias), -1]), maps

    def grid(self, maps):
        """(1, 2, cells): each cell's column and row, computed from shapes as dynamic exports do."""
        rows, columns = (self.Gather(self.Shape(maps), axis) for axis in (2, 3))
        cell = self.Reshape(self.Range(0, self.Mul(rows, columns), 1), [1, 1, -1])
        return self.Cast(self.Concat(self.Mod(cell, columns), self.Div(cell, columns), axis=1), to=TensorProto.FLOAT)

    def as_rows(self, columns):
        return self.Transpose(columns, perm=[0, 2, 1])

    def model(self, *outputs, batch=1, size=SIZE, opset=12, metadata=None):
        sides = (size, size) if size else ("height", "width")
        source = helper.make_tensor_value_info("images", TensorProto.FLOAT, [batch, 3, *sides])
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "main_graph", [source], results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7)
        helper.set_model_props(model, metadata or {})
        return model

    def save(self, path, *outputs, **options):
        onnx.save(self.model(*outputs, **options), path)
        return path


def yolov8(net, corners=False):
    """(batch, 4 + C, N), with a two-bin DFL."""
    levels = []
    for stride in _STRIDES:
        values, maps = net.head(stride, [0.0] * 8, objectness=False)
        bins = net.Transpose(net.Reshape(net.cut(values, 0, 8), [0, 4, 2, -1]), perm=[0, 1, 3, 2])
        weights = net.Transpose(net.Softmax(bins, axis=3), perm=[0, 3, 1, 2])
        reach = net.Reshape(net.Conv(weights, np.arange(2.0).reshape(1, 2, 1, 1)), [0, 4, -1])
        anchor = net.Add(net.grid(maps), 0.5)
        low, high = net.Sub(anchor, net.cut(reach, 0, 2)), net.Add(anchor, net.cut(reach, 2, 4))
        box = (low, high) if corners else (net.Div(net.Add(low, high), 2.0), net.Sub(high, low))
        scores = net.Sigmoid(net.cut(values, 8, 99))
        levels.append(net.Concat(net.Mul(net.Concat(*box, axis=1), float(stride)), scores, axis=1))
    return net.Concat(*levels, axis=2)


def yolov5(net):
    """(batch, 3N, 5 + C)."""
    levels = []
    for stride in _STRIDES:
        for anchor in 1, 2, 3:
            values, maps = net.head(stride, [0.0] * 4, objectness=True, fires=anchor == 1)
            values = net.Sigmoid(values)
            doubled = net.Mul(net.cut(values, 0, 4), 2.0)
            centre = net.Mul(net.Add(net.Sub(net.cut(doubled, 0, 2), 0.5), net.grid(maps)), float(stride))
            size = net.Mul(net.Pow(net.cut(doubled, 2, 4), 2.0), float(anchor * stride))
            levels.append(net.Concat(centre, size, net.cut(values, 4, 99), axis=1))
    return net.as_rows(net.Concat(*levels, axis=2))


def yolox(net, decoded=False, exp=True):
    """(batch, N, 5 + C). Without `exp`, it has decoded YOLOX's shape and another decoding, as YOLOv6 does."""
    levels = []
    for stride in _STRIDES:
        values, maps = net.head(stride, [0.5, 0.5, 0.0, 0.0], objectness=True)
        box = net.cut(values, 0, 4)
        if decoded:
            size = net.Exp(net.cut(box, 2, 4)) if exp else net.Add(net.cut(box, 2, 4), 1.0)
            box = net.Mul(net.Concat(net.Add(net.cut(box, 0, 2), net.grid(maps)), size, axis=1), float(stride))
        levels.append(net.Concat(box, net.Sigmoid(net.cut(values, 4, 99)), axis=1))
    return net.as_rows(net.Concat(*levels, axis=2))


def deepstream(net, rows, objectness=False):
    """(batch, N, 6), from corners and class scores, or from centres, objectness and class scores."""
    box, scores = net.cut(rows, 0, 4, 2), net.cut(rows, 4 + objectness, 99, 2)
    score, label = net.ReduceMax(scores, axes=[2]), net.Cast(net.ArgMax(scores, axis=2), to=TensorProto.FLOAT)
    if objectness:
        box = net.MatMul(box, [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
        score = net.Mul(score, net.cut(rows, 4, 5, 2))
    return net.Concat(box, score, label, axis=2)


def end_to_end(net):
    """(batch, 30, 6)."""
    labelled = deepstream(net, net.as_rows(yolov8(net, corners=True)))
    _, best = net.TopK(net.cut(labelled, 4, 5, 2), [30], axis=1, outputs=2)
    return net.GatherElements(labelled, net.Tile(best, [1, 1, 6]), axis=1)


def _deepstream_yolov8(net):
    return deepstream(net, net.as_rows(yolov8(net, corners=True)))


def _deepstream_yolox(net):
    return deepstream(net, yolox(net, decoded=True), objectness=True)


FAMILIES = {  # family → the head, `Net`'s arguments, metadata
    "yolov5": (yolov5, {}, YOLOV5),
    "yolov7": (yolov5, {}, None),
    "yolov8": (yolov8, {}, ULTRALYTICS),
    "yolov8-transposed": (lambda net: net.as_rows(yolov8(net)), {}, ULTRALYTICS),
    "end2end": (end_to_end, {}, {**ULTRALYTICS, "end2end": "True"}),
    "deepstream": (_deepstream_yolov8, {}, None),
    "deepstream-yolov10": (_deepstream_yolov8, {"prefix": "/0/model.23/one2one_cv2/"}, None),
    "yolox": (yolox, {"pixels": "raw", "prefix": ""}, None),
    "yolox-decoded": (lambda net: yolox(net, decoded=True), {"pixels": "raw", "prefix": ""}, None),
    "deepstream-yolox": (_deepstream_yolox, {"pixels": "raw", "prefix": ""}, None),
    "yolox-legacy": (yolox, {"pixels": "imagenet", "prefix": ""}, None),
    "yolox-decoded-legacy": (lambda net: yolox(net, decoded=True), {"pixels": "imagenet", "prefix": ""}, None),
    "deepstream-yolox-legacy": (_deepstream_yolox, {"pixels": "imagenet", "prefix": ""}, None),
}


def family_model(family, net_options=None, **options):
    head, own_options, metadata = FAMILIES[family]
    net = Net(**{**own_options, **(net_options or {})})
    return net.model(head(net), **{"metadata": metadata, **options})


def family_file(folder, family, net_options=None, **options):
    onnx.save(family_model(family, net_options, **options), folder / "model.onnx")
    return folder / "model.onnx"
