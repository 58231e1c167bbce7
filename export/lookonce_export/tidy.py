"""The form that every graph in a bundle has, whoever exported it."""

from __future__ import annotations

import heapq
from graphlib import TopologicalSorter
from typing import Any

from onnx import GraphProto, ModelProto

from lookonce_export import graph as graphs


def tidy(model: ModelProto) -> None:
    """Give a model with one input and one output ordered, uniquely named nodes, and its constants as initializers.

    Notes are dropped: exporters fill them with stack traces and dataset paths from the user's machine.
    """
    graph = model.graph
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensor = graph.initializer.add()
            tensor.CopyFrom(node.attribute[0].t)
            tensor.name = node.output[0]
    stored = {tensor.name for tensor in graph.initializer}
    graphs.remove_where(graph.node, lambda node: node.output[0] in stored)
    graphs.remove_where(graph.input, lambda value: value.name in stored)
    _sort_nodes(graph)
    graphs.prune(graph)
    _name_nodes(graph)

    ends = {graph.input[0].name: graphs.INPUT, graph.output[0].name: graphs.OUTPUT}
    graphs.rename_tensors(graph, {name: f"{name}/inner" for name in ends.values()} | ends)

    graph.name, model.producer_name, model.producer_version = "detector", "lookonce", ""
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    del graph.value_info[:]


def _sort_nodes(graph: GraphProto) -> None:
    """Put the nodes in running order, as near to their own as can be. FP16 converters append their casts last."""
    position = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        index: [position[name] for name in node.input if name in position] for index, node in enumerate(graph.node)
    }
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    graphs.set_nodes(graph, [graph.node[index] for index in order])


def _name_nodes(graph: GraphProto) -> None:
    taken = set()
    for index, node in enumerate(graph.node):
        while not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}_{index}"
        taken.add(node.name)
