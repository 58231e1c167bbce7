"""A float graph as the quantiser sees it: its layers, what they cost, and which tensors share a scale."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from lookonce_export import graph as graphs
from lookonce_export.graph import attribute
from lookonce_export.int8.runner import Runner
from lookonce_export.int8.scales import Floats

# These only move or pick values. With one scale on both sides, TensorRT runs them in INT8 or removes them.
SCALE_SHARING_OPS = ("Concat", "Split", "Slice", "MaxPool", "AveragePool", "Resize")
ACTIVATION_OPS = ("Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Tanh")

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or fully connected layer that can run in INT8."""

    node: NodeProto
    axis: int  # of the weight's output channels
    macs: int  # multiply-adds a batch

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def source(self) -> str:
        return str(self.node.input[0])

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))


class Network:
    """Looks things up in a bundle's FP32 model, which it keeps. The nodes named in `keep_fp32` never become INT8."""

    def __init__(self, model: onnx.ModelProto, keep_fp32: Collection[str] = ()) -> None:
        graph = model.graph
        self.model, self.keep_fp32 = model, keep_fp32
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.shapes = _shapes(model)
        """Each float activation's shape."""
        left_alone = graphs.decoding_nodes(graph).union(keep_fp32)
        self.nodes = [node for node in graph.node if node.name not in left_alone]
        self.producer = {output: node for node in self.nodes for output in node.output}
        self.consumers = graphs.consumers(graph)
        self.total_macs = sum(self._macs(node) for node in graph.node if node.op_type in graphs.LAYER_OPS)
        self.learned = [node.name for node in graphs.layers(graph)]
        """The names of all layers, with those that cannot be INT8."""
        self.layers = {
            node.name: Layer(node, axis, self._macs(node))
            for node in self.nodes
            if node.name in self.learned and (axis := self._weight_axis(node)) is not None
        }
        self.residuals = self._residuals()
        """Layer name → the (Add's name, input index) where its result meets a skip connection."""

    def constant(self, name: str) -> Floats:
        return numpy_helper.to_array(self.constants[name])

    def mac_share(self, layers: Collection[str]) -> float:
        return sum(self.layers[name].macs for name in layers) / self.total_macs

    def units(self) -> list[tuple[str, ...]]:
        """Layers that read one tensor. They share its rounding error, so they go INT8 or stay float together."""
        readers: dict[str, list[str]] = defaultdict(list)
        for layer in self.layers.values():
            readers[layer.source].append(layer.name)
        return [tuple(names) for names in readers.values()]

    def shared_inputs(self, node: NodeProto) -> range:
        """Which of a node's inputs take its output's scale. None do, unless it is one of `SCALE_SHARING_OPS`."""
        inputs = range(len(node.input) if node.op_type == "Concat" else 1)
        shares = node.op_type in SCALE_SHARING_OPS and all(node.input[index] in self.shapes for index in inputs)
        return inputs if shares else range(0)

    def _macs(self, node: NodeProto) -> int:
        if node.input[0] not in self.shapes or node.output[0] not in self.shapes:
            return 0
        source, result = self.shapes[node.input[0]], self.shapes[node.output[0]]
        if node.op_type in ("Gemm", "MatMul"):
            return math.prod(result) * source[-1]
        weight = self.constants[node.input[1]].dims if node.input[1] in self.constants else ()
        return math.prod(result if node.op_type == "Conv" else source) * math.prod(weight[1:])

    def _weight_axis(self, node: NodeProto) -> int | None:
        if node.input[1] not in self.constants or node.input[0] not in self.shapes:
            return None
        if node.op_type == "Conv":
            return 0
        if node.op_type == "ConvTranspose":
            return 1 if attribute(node, "group", 1) == 1 else None
        if len(self.constants[node.input[1]].dims) != 2 or attribute(node, "transA", 0):
            return None
        return 0 if attribute(node, "transB", 0) else 1

    def _residuals(self) -> dict[str, tuple[str, int]]:
        depth: dict[str, int] = defaultdict(int)
        for node in self.nodes:
            for output in node.output:
                depth[output] = max((depth[source] for source in node.input), default=0) + (node.name in self.layers)
        found = {}
        for node in self.nodes:
            if node.op_type != "Add" or not all(source in self.shapes for source in node.input):
                continue
            # Where both inputs come straight from layers, as in a ResNet's shortcut, the shorter path is the skip.
            for branch in sorted((0, 1), key=lambda index: -depth[node.input[index]]):
                source = node.input[branch]
                if len(self.consumers[source]) == 1 and (layer := self._layer_behind(source)):
                    found[layer] = (node.name, 1 - branch)
                    break
        return found

    def _layer_behind(self, tensor: str) -> str | None:
        """The layer whose result this is, through nothing but its activation function."""
        node = self.producer.get(tensor)
        if node is None or node.name in self.layers:
            return None if node is None else str(node.name)
        if node.op_type in (*ACTIVATION_OPS, "Mul"):  # SiLU, Mish and the like are x × f(x)
            behind = {self._layer_behind(source) for source in node.input if source in self.shapes}
            return behind.pop() if len(behind) == 1 else None
        return None


def _shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    """From a run, since ONNX cannot infer a shape that a graph computes from its batch size."""
    types, live = graphs.tensor_types(model), graphs.activations(model.graph)
    floats = sorted(name for name in live if name in types and types[name].elem_type == onnx.TensorProto.FLOAT)
    taps = [helper.make_node("Shape", [name], [f"{name}/int8/shape"]) for name in floats]
    names = [tap.output[0] for tap in taps]
    runner = Runner(graphs.with_outputs(model.SerializeToString(), names, taps))
    blank = np.zeros([side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim[1:]], np.float32)
    return {name: tuple(shape.tolist()) for name, shape in zip(floats, runner.run(blank, names), strict=True)}
