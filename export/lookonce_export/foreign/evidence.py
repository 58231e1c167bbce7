"""What a graph shows about its family: its shapes, its last operators, and its output for a made-up picture."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
from onnx import GraphProto, ModelProto

from lookonce.cpu import open_session
from lookonce.postprocess import Floats
from lookonce.spec import InputSpec
from lookonce_export import graph as graphs
from lookonce_export.foreign.reading import Metadata
from lookonce_export.scenes import scenes

ARITHMETIC_OPS = frozenset({"Add", "Sub", "Mul", "Div"})
_USUAL_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
# Batch norm gives a trained first layer's channels a spread of about 1 to 3 on the input that it was trained for.
# Weights meant for ImageNet normalisation give some 58 times that on pixels of 0 to 255.
_MAX_FIRST_LAYER_SPREAD = 15


@dataclass(frozen=True)
class Evidence:
    metadata: Metadata
    size: tuple[int, int]  # height, width
    output: Floats  # for one picture
    decoding_ops: frozenset[str]
    own_preprocessing: bool  # there is arithmetic before the first layer
    suits_raw_pixels: bool  # the first layer's weights are scaled for values of 0 to 255
    numbered_modules: bool  # named `model.N`, as in YOLOv5 and all its descendants
    one_to_one_head: bool  # named as YOLOv10's and YOLO26's NMS-free head is
    reduced_classes: int | None  # how many scores a box had, where the graph keeps only the best

    def strides(self, boxes: int, anchors: int = 1) -> tuple[int, ...]:
        """The usual strides that give this many boxes, with `anchors` of them a cell; empty if none do."""
        height, width = self.size
        for strides in _USUAL_STRIDES:
            if boxes == anchors * sum(-(-height // stride) * -(-width // stride) for stride in strides):
                return strides
        return ()


def gather(model: ModelProto, metadata: Metadata, size: tuple[int, int], batch: int) -> Evidence:
    """Run a standard float graph once, and look at it."""
    graph = model.graph
    decoding_names = graphs.decoding_nodes(graph)
    decoding = [node for node in graph.node if node.name in decoding_names]
    first_layer = [node.output[0] for node in graphs.layers(graph)[:1]]
    reductions = [(node.input[0], node.output[0]) for node in decoding if node.op_type in ("ArgMax", "ReduceMax")][:1]

    names = list(dict.fromkeys([graphs.OUTPUT, *first_layer, *chain(*reductions)]))
    session = open_session(graphs.with_outputs(model.SerializeToString(), names[1:]))
    values = dict(zip(names, session.run(names, {graphs.INPUT: scenes(InputSpec(*size), batch)}), strict=True))

    spreads = [255 * np.median([channel.std() for channel in values[name][0]]) for name in first_layer]
    counts = [values[scores].size // values[best].size for scores, best in reductions if values[scores].ndim == 3]
    words = " ".join(part.name for part in (*graph.node, *graph.initializer))
    return Evidence(
        metadata,
        size,
        values[graphs.OUTPUT][0],
        frozenset(node.op_type for node in decoding),
        own_preprocessing=any(_has_arithmetic_before(graph, name) for name in first_layer),
        suits_raw_pixels=all(spread <= _MAX_FIRST_LAYER_SPREAD for spread in spreads),
        numbered_modules=bool(re.search(r"\bmodel\.\d+[./]", words)),
        one_to_one_head="one2one" in words,
        reduced_classes=counts[0] if counts else None,
    )


def _has_arithmetic_before(graph: GraphProto, tensor: str) -> bool:
    live, needed = graphs.activations(graph), {tensor}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            if node.op_type in ARITHMETIC_OPS:
                return True
            needed.update(live.intersection(node.input))
    return False
