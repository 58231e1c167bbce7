"""FP16 graphs for strongly typed TensorRT: each tensor's precision is written in the graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from lookonce.cpu import open_session
from lookonce_export import graph as graphs

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16

# Real pictures may drive a layer harder than the made-up ones that measure it.
_HEADROOM = 4
_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).tiny)  # below this, FP16 loses digits


def to_fp16(model: ModelProto, keep_fp32: Collection[str] = ()) -> ModelProto:
    """An FP32 model, with or without Q/DQ, as one with an FP16 input and an FP32 output.

    Box decoding, arithmetic on shapes and the nodes named in `keep_fp32` stay FP32. A Q/DQ pair, with its scale,
    takes the precision of the nodes that it feeds.
    """
    source = model.graph
    half_nodes = _half_nodes(source, keep_fp32)
    floats = {name for name, tensor in graphs.tensor_types(model).items() if tensor.elem_type == FLOAT}
    weights = {tensor.name: tensor for tensor in source.initializer}

    result = graphs.make_model(helper.make_graph([], source.name, source.input, source.output))
    graph = result.graph
    graph.input[0].type.tensor_type.elem_type = HALF
    outputs = {value.name for value in source.output}
    # Tensor → element type → the name that holds it in that type.
    forms: dict[str, dict[int, str]] = {source.input[0].name: {HALF: source.input[0].name}}

    def in_type(name: str, element: int) -> str:
        known = forms.setdefault(name, {})
        if element not in known:
            new_name = f"{name}/{'fp16' if element == HALF else 'fp32'}" if known and name not in outputs else name
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(helper.tensor_dtype_to_np_dtype(element))
                graph.initializer.add(name=new_name, data_type=element, dims=values.shape, raw_data=values.tobytes())
            else:
                (other,) = known.values()
                graph.node.append(helper.make_node("Cast", [other], [new_name], f"{new_name}/cast", to=element))
            known[element] = new_name
        return known[element]

    graph.initializer.extend(tensor for name, tensor in weights.items() if name not in floats)
    for original in source.node:
        node = NodeProto()
        node.CopyFrom(original)
        element = HALF if node.name in half_nodes else FLOAT
        for index, name in enumerate(node.input):
            if node.op_type in graphs.SHAPE_OPS and name in forms:
                node.input[index] = next(iter(forms[name].values()))
            elif name in floats:
                node.input[index] = in_type(name, FLOAT if node.op_type == "Resize" and index else element)
        for index, name in enumerate(node.output):
            if name in floats:
                node.output[index] = f"{name}/fp16" if name in outputs and element == HALF else name
                forms[name] = {element: node.output[index]}
                if node.op_type == "Cast":
                    next(found for found in node.attribute if found.name == "to").i = element
        graph.node.append(node)
    for name in outputs:
        in_type(name, FLOAT)
    return result


def _half_nodes(graph: GraphProto, keep_fp32: Collection[str]) -> set[str]:
    live, readers = graphs.activations(graph), graphs.consumers(graph)
    kept = graphs.decoding_nodes(graph).union(keep_fp32)
    half: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in graphs.QDQ_OPS:
            fits = all(r.name in half or r.op_type in graphs.SHAPE_OPS for r in readers[node.output[0]])
        else:
            fits = not live.isdisjoint(node.output)
        if fits and node.name not in kept:
            half.add(node.name)
    return half


def out_of_range_nodes(model: ModelProto, batches: Iterable[NDArray[Any]]) -> set[str]:
    """The names of an FP32 model's nodes that read or write values too large, or all too small, for FP16.

    ONNX Runtime's CPU provider runs an FP16 graph in FP32, so running one would not show them.
    """
    graph = model.graph
    types, decoding, live = graphs.tensor_types(model), graphs.decoding_nodes(graph), graphs.activations(graph)
    nodes = [node for node in graph.node if node.name not in decoding and not live.isdisjoint(node.output)]
    touched = {name for node in nodes for name in (*node.input, *node.output) if name in types}
    floats = {name for name in touched if types[name].elem_type == FLOAT}

    # What a tiny bias loses is nothing beside its layer's output, whose own range is checked.
    factors = {name for node in nodes for name in (node.input[:2] if node.op_type in graphs.LAYER_OPS else node.input)}

    unfit = set()
    for tensor in graph.initializer:
        if tensor.name in floats:
            floats.remove(tensor.name)
            values = numpy_helper.to_array(tensor)
            peak = max(values.max(initial=0), -values.min(initial=0))
            if peak > _LARGEST or (0 < peak < _SMALLEST and tensor.name in factors):
                unfit.add(tensor.name)
    for name, peak in _peaks(model, sorted(floats), batches).items():
        if not peak * _HEADROOM <= _LARGEST or 0 < peak < _SMALLEST * _HEADROOM:
            unfit.add(name)
    return {node.name for node in nodes if not unfit.isdisjoint((*node.input, *node.output))}


def _peaks(model: ModelProto, names: list[str], batches: Iterable[NDArray[Any]]) -> dict[str, float]:
    """Each tensor's largest magnitude. The graph reduces them itself, so they are never all in memory."""
    if not names:
        return {}
    taps = []
    for name in names:
        taps.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
        taps.append(helper.make_node("ReduceMax", [f"{name}/abs"], [f"{name}/peak"], keepdims=0))
    wanted = [f"{name}/peak" for name in names]
    session = open_session(graphs.with_outputs(model.SerializeToString(), wanted, taps))
    peaks = np.max([session.run(wanted, {model.graph.input[0].name: batch}) for batch in batches], axis=0)
    return dict(zip(names, peaks.tolist(), strict=True))
