"""A graph that comes with Q/DQ nodes: the float graph inside it, and its own scales in the form TensorRT takes."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper, numpy_helper

from lookonce_export import graph as graphs
from lookonce_export.foreign.standard import evaluate, store
from lookonce_export.half import to_fp16

log = logging.getLogger(__name__)

_UNSIGNED_OPS = ("Relu", "Sigmoid", "HardSigmoid", "Softmax")


def is_quantised(model: ModelProto) -> bool:
    return any(node.op_type in graphs.QDQ_OPS for node in model.graph.node)


def float_graph(quantised: ModelProto) -> ModelProto:
    """The graph with its weights as they were rounded, and no rounding of activations."""
    model = _without_rounded_decoding(quantised)
    graph, live, stored = model.graph, graphs.activations(model.graph), _stored(model)
    store(model, _dequantised_weights(model))
    signed = {node.output[0] for node in graph.node if node.op_type not in _UNSIGNED_OPS}
    for node in graph.node:
        if node.op_type != "QuantizeLinear" or node.input[0] not in signed or stored[node.input[1]].size != 1:
            continue
        zero = _zero_point(node, stored)
        levels = np.iinfo(zero.dtype)
        if zero.item() == levels.min:  # a range from zero may stand for a ReLU or ReLU6 that the quantiser removed
            limits = {
                f"{node.name}/low": 0,
                f"{node.name}/high": (levels.max - levels.min) * stored[node.input[1]].item(),
            }
            for name, limit in limits.items():
                graph.initializer.append(numpy_helper.from_array(np.array(limit, np.float32), name))
            node.CopyFrom(helper.make_node("Clip", [node.input[0], *limits], node.output, node.name))
    graphs.bypass(graph, [node for node in graph.node if node.op_type in graphs.QDQ_OPS and node.input[0] in live])
    return model


def int8_graph(quantised: ModelProto) -> ModelProto | None:
    """The graph with the same scales, as float weights before each Q/DQ pair and float biases.

    None, with a warning, if TensorRT cannot use those scales.
    """
    model = _without_rounded_decoding(quantised)
    graph, stored = model.graph, _stored(model)
    weights, decoding, readers = _dequantised_weights(model), graphs.decoding_nodes(graph), graphs.consumers(graph)

    def stays_float(node: NodeProto) -> bool:
        is_bias = node.input[0] in stored and stored[node.input[0]].dtype == np.int32
        return is_bias or all(reader.name in decoding for reader in readers[node.output[0]])

    store(model, {n.output[0]: weights[n.output[0]] for n in graph.node if n.output[0] in weights and stays_float(n)})
    pairs = [node for node in graph.node if node.op_type in graphs.QDQ_OPS]
    if not pairs or not all(_is_symmetric(node, stored) for node in pairs):
        log.warning(
            "The model's own scales are not symmetric INT8, the only kind that TensorRT takes, so the bundle has "
            "just its float graphs. `lookonce calibrate` finds new scales."
        )
        return None

    nodes = []
    for node in graph.node:
        if node.op_type in graphs.QDQ_OPS and not any(node.input[2:]):
            node.input[2:] = [f"{node.name}/zero"]
            zero = np.zeros_like(stored[node.input[1]], np.int8)
            graph.initializer.append(numpy_helper.from_array(zero, node.input[2]))
        if node.op_type == "DequantizeLinear" and node.input[0] in stored:  # only TensorRT 11 takes INT8 weights
            source, rounded = f"{node.name}/float", f"{node.name}/int8"
            graph.initializer.append(numpy_helper.from_array(weights[node.output[0]], source))
            axis = graphs.attribute(node, "axis", 1)
            nodes.append(helper.make_node("QuantizeLinear", [source, *node.input[1:]], [rounded], rounded, axis=axis))
            node.input[0] = rounded
        nodes.append(node)
    graphs.set_nodes(graph, nodes)
    graphs.prune(graph)

    # The rest of the graph must have its scales' type, and FP16 would round most scales.
    scales = [stored[node.input[1]] for node in pairs]
    fit_fp16 = all(np.array_equal(scale, scale.astype(np.float16)) for scale in scales)
    return to_fp16(model, keep_fp32=() if fit_fp16 else {node.name for node in graph.node})


def _without_rounded_decoding(quantised: ModelProto) -> ModelProto:
    """A copy with no Q/DQ after the last layers: one scale for pixels and scores rounds every score to zero."""
    model = ModelProto()
    model.CopyFrom(quantised)
    decoding = graphs.decoding_nodes(model.graph)
    graphs.bypass(model.graph, [n for n in model.graph.node if n.op_type in graphs.QDQ_OPS and n.name in decoding])
    return model


def _stored(model: ModelProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def _dequantised_weights(model: ModelProto) -> dict[str, NDArray[Any]]:
    live = graphs.activations(model.graph)
    names = [n.output[0] for n in model.graph.node if n.op_type == "DequantizeLinear" and n.output[0] not in live]
    return evaluate(model, names)[0] if names else {}


def _zero_point(node: NodeProto, stored: dict[str, NDArray[Any]]) -> NDArray[Any]:
    if any(node.input[2:]):
        return stored[node.input[2]]
    if node.op_type == "QuantizeLinear":
        return np.zeros((), np.uint8)  # ONNX's default
    return np.zeros((), stored[node.input[0]].dtype if node.input[0] in stored else np.int8)


def _is_symmetric(node: NodeProto, stored: dict[str, NDArray[Any]]) -> bool:
    zero = _zero_point(node, stored)
    return zero.dtype == np.int8 and not zero.any()
