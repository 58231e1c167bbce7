"""Questions about an ONNX graph, and small edits to it. Nodes are in running order and have unique names."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET = 19  # the first with FP16 quantisation scales, and within every supported TensorRT's range
IR_VERSION = 9
INPUT = "images"
OUTPUT = "output"

LAYER_OPS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
QDQ_OPS = frozenset({"QuantizeLinear", "DequantizeLinear"})
SHAPE_OPS = frozenset({"Shape", "Size"})
MOVING_OPS = frozenset(
    {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)

_MAX_SHAPE_CONSTANT = 4096  # elements: larger constants cannot decide a shape


def producers(graph: GraphProto) -> dict[str, NodeProto]:
    """Tensor → the node that writes it."""
    return {name: node for node in graph.node for name in node.output if name}


def consumers(graph: GraphProto) -> defaultdict[str, list[NodeProto]]:
    """Tensor → the nodes that read it."""
    readers = defaultdict(list)
    for node in graph.node:
        for name in filter(None, node.input):
            readers[name].append(node)
    return readers


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def activations(graph: GraphProto) -> set[str]:
    """The tensors whose values depend on the pixels, unlike weights and what is computed from shapes."""
    live = {source.name for source in graph.input}
    for node in graph.node:
        if node.op_type not in SHAPE_OPS and not live.isdisjoint(node.input):
            live.update(filter(None, node.output))
    return live


def layers(graph: GraphProto) -> list[NodeProto]:
    """The convolutions and matrix products with learned weights. DFL and a 4×4 change of box format are not."""
    live, written_by = activations(graph), producers(graph)
    stored = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}

    def origin(name: str) -> str:
        while name in written_by and written_by[name].op_type in (MOVING_OPS | QDQ_OPS) - {"Concat"}:
            name = written_by[name].input[0]
        return name

    def is_learned(node: NodeProto) -> bool:
        if node.op_type not in LAYER_OPS or (node.input[0] in live) == (node.input[1] in live):
            return False
        source = written_by.get(origin(node.input[0]))
        is_dfl = source is not None and source.op_type == "Softmax"
        return not is_dfl and not (node.op_type == "MatMul" and stored.get(origin(node.input[1])) == (4, 4))

    return list(filter(is_learned, graph.node))


def decoding_nodes(graph: GraphProto) -> set[str]:
    """The names of the nodes after the last layers: box decoding and the score activations, which stay FP32."""
    live, learned = activations(graph), {node.name for node in layers(graph)}
    feeds_a_layer: set[str] = set()
    decoding = set()
    for node in reversed(graph.node):
        if live.isdisjoint(node.output):
            continue
        if node.name in learned or not feeds_a_layer.isdisjoint(node.output):
            feeds_a_layer.update(filter(None, node.input))
        else:
            decoding.add(node.name)
    return decoding


def tensor_types(model: ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Every tensor's element type and, as far as ONNX can infer it, its shape. The weights are not copied."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= _MAX_SHAPE_CONSTANT]
    stored = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    small_names = {tensor.name for tensor in small}
    inputs = [*graph.input, *(value for value in stored if value.name not in small_names)]
    skeleton = make_model(helper.make_graph(graph.node, graph.name, inputs, graph.output, small))
    inferred = onnx.shape_inference.infer_shapes(skeleton, data_prop=True).graph
    return {value.name: value.type.tensor_type for value in (*stored, *inputs, *inferred.value_info, *graph.output)}


def make_model(graph: GraphProto) -> ModelProto:
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, producer_name="lookonce"
    )


def with_outputs(graph: bytes, names: Iterable[str], nodes: Sequence[NodeProto] = ()) -> bytes:
    """A serialised model with more nodes and outputs. Protobuf merges joined messages, so nothing is parsed."""
    more = GraphProto(node=nodes, output=[onnx.ValueInfoProto(name=name) for name in names])
    joined: bytes = graph + ModelProto(graph=more).SerializeToString()
    return joined


def remove_where(items: Any, unwanted: Callable[[Any], bool]) -> None:
    """Filter a repeated protobuf field in place, with no copy of what stays."""
    for index in reversed(range(len(items))):
        if unwanted(items[index]):
            del items[index]


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Replace the graph's nodes with `nodes`, which may be among them."""
    copied = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copied.node)


def rename_tensors(graph: GraphProto, new_names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = new_names.get(value.name, value.name)


def prune(graph: GraphProto) -> None:
    """Drop the nodes and weights that no output needs."""
    needed = {result.name for result in graph.output}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
    remove_where(graph.node, lambda node: needed.isdisjoint(node.output))
    remove_where(graph.initializer, lambda tensor: tensor.name not in needed)


def declare(value: onnx.ValueInfoProto, shape: Sequence[int | str], element: int = TensorProto.FLOAT) -> None:
    """Set the type of a graph's input or output."""
    value.type.CopyFrom(helper.make_tensor_type_proto(element, shape))


def bypass(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Connect the readers of each node, given in running order, straight to its first input."""
    sources: dict[str, str] = {}
    for node in nodes:
        sources[node.output[0]] = sources.get(node.input[0], node.input[0])
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.output[0] in sources:  # pruned below, unless it writes the graph's output
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
    prune(graph)


def stored_tensors(model: ModelProto) -> list[TensorProto]:
    """The initializers, and the tensors inside nodes."""
    inside = [found.t for node in model.graph.node for found in node.attribute if found.HasField("t")]
    return [*model.graph.initializer, *inside]


def widen(model: ModelProto) -> None:
    """Turn stored FP16 tensors, and casts to FP16, into FP32, which loses nothing."""
    for tensor in stored_tensors(model):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node in model.graph.node:
        for found in node.attribute:
            if found.name == "to" and found.i == TensorProto.FLOAT16:
                found.i = TensorProto.FLOAT
