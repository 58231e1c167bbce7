"""Runs a YOLO's ONNX graph in PyTorch, for GPU hosts that have no TensorRT."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch.nn import functional

_DTYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.FLOAT16: torch.float16}
# Operator → its first input that is a size or an index. Those stay on the host: reading one back ends a capture.
_FIRST_HOST_INPUT = {"Reshape": 1, "Resize": 1, "Slice": 1, "Split": 1, "ReduceMax": 1, "Clip": 1}


def _conv(x: Any, weight: Any, bias: Any = None, *, strides: Any = 1, pads: Any = (0, 0), **more: Any) -> Any:
    x = x.contiguous(memory_format=torch.channels_last)
    return functional.conv2d(x, weight, bias, strides, pads[:2], more.get("dilations", 1), more.get("group", 1))


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _resize(x: Any, roi: Any = None, scales: Any = None, sizes: Any = None, **_: Any) -> Any:
    return functional.interpolate(x, size=sizes[2:]) if sizes else functional.interpolate(x, scale_factor=scales[2:])


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Cast": lambda x, to, **_: x.to(_DTYPES[to]),
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Div": torch.div,
    "Exp": torch.exp,
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "Mul": torch.mul,
    "ReduceMax": lambda x, axes, keepdims=1, **_: x.amax(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Resize": _resize,
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, sizes=None, axis=0, num_outputs=0: x.split(sizes, axis) if sizes else x.chunk(num_outputs, axis),
    "Sub": torch.sub,
    "Transpose": lambda x, perm: x.permute(perm),
}


class TorchGraph:
    """Knows the operators of the made-up nano, YOLO11 and YOLOX."""

    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        graph = model.graph
        stored = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        self._source, self._result = graph.input[0].name, graph.output[0].name
        self._steps = []
        for node in graph.node:
            if node.op_type == "Constant":
                continue
            inputs: list[Any] = []
            for index, name in enumerate(node.input):
                if name not in stored:
                    inputs.append(name or None)
                elif index >= _FIRST_HOST_INPUT.get(node.op_type, len(node.input)):
                    inputs.append(onnx.numpy_helper.to_array(stored[name]).tolist())
                else:
                    value = torch.tensor(onnx.numpy_helper.to_array(stored[name]), device=device)
                    inputs.append(value.contiguous(memory_format=torch.channels_last) if value.ndim == 4 else value)
            attributes = {field.name: onnx.helper.get_attribute_value(field) for field in node.attribute}
            self._steps.append((_OPERATORS[node.op_type], inputs, attributes, list(node.output)))

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        values = {self._source: images}
        for operator, inputs, attributes, outputs in self._steps:
            made = operator(*(values[item] if isinstance(item, str) else item for item in inputs), **attributes)
            values.update(zip(outputs, made if isinstance(made, tuple) else [made], strict=True))
        return values[self._result]
