"""Rewrites a foreign graph into the bundle's form: FP32, opset 19, one size, and constants worked out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper

from lookonce.cpu import open_session
from lookonce.errors import LookonceError
from lookonce_export import graph as graphs
from lookonce_export.foreign.original import Original
from lookonce_export.foreign.reading import export_commands
from lookonce_export.tidy import tidy

_CONVERSION_ERRORS = (
    RuntimeError,
    onnx.version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
)


def is_fp16(model: ModelProto) -> bool:
    return any(tensor.data_type == TensorProto.FLOAT16 for tensor in graphs.stored_tensors(model))


def standardise(name: str, model: ModelProto, original: Original) -> ModelProto:
    """The same function as `model`, which is used up. Any Q/DQ nodes stay."""
    graph = model.graph
    model.ir_version = graphs.IR_VERSION
    graphs.remove_where(graph.output, lambda value: value.name != original.output_name)
    tidy(model)
    batch = original.fixed_batch or "batch"
    graphs.declare(graph.input[0], (batch, 3, *original.size))
    graphs.declare(graph.output[0], (batch, *original.output_shape))
    graphs.widen(model)  # the bundle's FP16 graph is made anew, with its decoding in FP32
    fold_constants(model)  # first, because the converter trips on old opsets' arithmetic on shapes
    model = _to_our_opset(name, model)
    tidy(model)
    types = graphs.tensor_types(model)

    def does_nothing(node: onnx.NodeProto) -> bool:
        known = node.op_type == "Cast" and node.input[0] in types
        return node.op_type == "Identity" or (known and types[node.input[0]].elem_type == graphs.attribute(node, "to"))

    graphs.bypass(model.graph, list(filter(does_nothing, model.graph.node)))
    return model


def _to_our_opset(name: str, model: ModelProto) -> ModelProto:
    graphs.remove_where(model.opset_import, lambda entry: entry.domain not in ("", "ai.onnx"))
    opset = model.opset_import[0].version
    try:
        converted = model if opset == graphs.OPSET else onnx.version_converter.convert_version(model, graphs.OPSET)
        onnx.checker.check_model(converted)
    except _CONVERSION_ERRORS as error:
        cause = str(error).strip().partition("\n")[0]
        raise LookonceError(
            f"{name} has opset {opset}, and does not convert to a valid graph of opset {graphs.OPSET} ({cause}). "
            f"Export it again, adding opset=17 or --opset 17:{export_commands()}"
        ) from error
    return converted


def evaluate(model: ModelProto, names: Sequence[str], batch_sizes: Sequence[int] = (1,)) -> list[dict[str, Any]]:
    """Tensors that do not depend on the pixels, by name, at each batch size that the graph takes."""
    batch, *picture = (dimension.dim_value for dimension in model.graph.input[0].type.tensor_type.shape.dim)
    session = open_session(graphs.with_outputs(model.SerializeToString(), names))
    feeds = ({graphs.INPUT: np.zeros((size, *picture), np.float32)} for size in ([batch] if batch else batch_sizes))
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def fold_constants(model: ModelProto) -> None:
    """Store what depends on neither the pixels nor the batch size, such as a dynamic graph's anchor grids."""
    graph = model.graph
    unfoldable = graphs.activations(graph) | {graphs.OUTPUT}
    for node in graph.node:
        if node.op_type in graphs.QDQ_OPS or (node.op_type not in graphs.SHAPE_OPS and unfoldable & set(node.input)):
            unfoldable.update(filter(None, node.output))
    names = [name for name in graphs.producers(graph) if name not in unfoldable]
    if not names:
        return
    first, *others = evaluate(model, names, batch_sizes=(1, 3))
    constant = {
        name
        for name, value in first.items()
        if isinstance(value, np.ndarray) and all(np.array_equal(value, other[name]) for other in others)
    }
    folded = [name for node in graph.node if constant.issuperset(node.output) for name in node.output]
    store(model, {name: first[name] for name in folded})


def store(model: ModelProto, values: dict[str, Any]) -> None:
    """Replace the nodes that write these tensors with initializers."""
    graphs.remove_where(model.graph.node, lambda node: node.output[0] in values)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in values.items())
    graphs.prune(model.graph)
