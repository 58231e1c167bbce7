"""Where QuantizeLinear and DequantizeLinear go, so that TensorRT fuses them into INT8 kernels.

A pair stands before each INT8 layer and on its weights, on the skip input of the Add that it feeds, and on both
sides of any Concat, Split, pooling or Resize that leads to it, with one scale. Nothing stands after a layer, so
it fuses with its activation and its Add.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from lookonce_export.graph import set_nodes, widen
from lookonce_export.int8.network import Network

Edge = tuple[str, int]
"""A node's name, and the index of one of its inputs."""


def quantised_edges(network: Network, layers: Collection[str]) -> dict[Edge, str]:
    """The activations that are INT8 when these layers are: edge → the tensor on it."""
    wanted = {(name, 0) for name in layers} | {network.residuals[name] for name in layers if name in network.residuals}
    edges: dict[Edge, str] = {}
    tensors: set[str] = set()
    for node in reversed(network.nodes):
        shared = network.shared_inputs(node) if tensors.intersection(node.output) else ()
        for index, source in enumerate(node.input):
            if index in shared or (node.name, index) in wanted:
                edges[node.name, index] = source
                tensors.add(source)
    return edges


def scale_groups(network: Network) -> list[list[str]]:
    """Every tensor that may become INT8, in sets that must share a scale."""
    edges = quantised_edges(network, network.layers)
    group_of = {tensor: {tensor} for tensor in edges.values()}
    for node in network.nodes:
        if any((node.name, index) in edges for index in network.shared_inputs(node)):
            ends = [*(node.input[index] for index in network.shared_inputs(node)), *node.output]
            joined = set().union(*(group_of.get(tensor, ()) for tensor in ends))
            group_of.update(dict.fromkeys(joined, joined))
    return [list(group) for group in sorted({tuple(sorted(group)) for group in group_of.values()})]


def insert_pairs(model: onnx.ModelProto, scales: Mapping[Edge, NDArray[Any]], axes: Mapping[Edge, int]) -> None:
    """Put a Q/DQ pair on each edge of `scales`. `axes` marks per-channel ones.

    Readers of one tensor share one pair: TensorRT then keeps one INT8 copy of it.
    """
    nodes: list[NodeProto] = []
    made: set[str] = set()
    for node in model.graph.node:
        for index, source in enumerate(node.input):
            edge = (node.name, index)
            if edge not in scales:
                continue
            scale, zero, levels, result = (f"{source}/int8/{part}" for part in ("scale", "zero", "q", "dq"))
            node.input[index] = result
            if source in made:
                continue
            made.add(source)
            model.graph.initializer.append(numpy_helper.from_array(scales[edge], scale))
            model.graph.initializer.append(numpy_helper.from_array(np.zeros(scales[edge].shape, np.int8), zero))
            axis: dict[str, Any] = {"axis": axes[edge]} if edge in axes else {}
            nodes.append(helper.make_node("QuantizeLinear", [source, scale, zero], [levels], levels, **axis))
            nodes.append(helper.make_node("DequantizeLinear", [levels, scale, zero], [result], result, **axis))
        nodes.append(node)
    set_nodes(model.graph, nodes)


def with_fp32_scales(graph: bytes) -> bytes:
    """The same INT8 graph with FP32 in place of FP16 throughout, for a TensorRT that fails on FP16 scales.

    A scale has its tensor's type, and a Cast beside a pair would stop it fusing, so the float layers widen too.
    The input stays FP16.
    """
    model = onnx.load_from_string(graph)
    widen(model)
    del model.graph.value_info[:]
    source = model.graph.input[0].name
    widened = f"{source}/int8/fp32"
    for node in model.graph.node:
        node.input[:] = [widened if name == source else name for name in node.input]
    model.graph.node.insert(0, helper.make_node("Cast", [source], [widened], widened, to=TensorProto.FLOAT))
    return bytes(model.SerializeToString())
