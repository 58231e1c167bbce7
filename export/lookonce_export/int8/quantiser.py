"""Makes the graph in which a chosen set of layers is INT8."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from lookonce_export.graph import make_model
from lookonce_export.half import to_fp16
from lookonce_export.int8.network import Network
from lookonce_export.int8.placement import Edge, insert_pairs, quantised_edges
from lookonce_export.int8.scales import Floats
from lookonce_export.int8.weights import Rounded


@dataclass(frozen=True)
class Quantiser:
    network: Network
    scales: Mapping[str, Sequence[float]]  # tensor → the scales that it may have
    weights: Mapping[str, Rounded]  # by layer
    choices: Mapping[str, int] = field(default_factory=dict)  # tensor → which of its scales it has, if not the first

    def shipped_graph(self, layers: Collection[str]) -> bytes:
        """The bundle's INT8 graph: FP16 between the pairs, and a pair on each weight."""
        model = self._with_rounded_weights(layers)
        scales = self._activation_scales(layers) | {(name, 1): self.weights[name].scales.ravel() for name in layers}
        insert_pairs(model, scales, {(name, 1): self.network.layers[name].axis for name in layers})
        return bytes(to_fp16(model, self.network.keep_fp32).SerializeToString())

    def trial_graph(self, layers: Collection[str]) -> bytes:
        """Rounds to INT8 as the shipped graph does but is FP32 elsewhere, which a CPU runs much faster."""
        model = self._with_rounded_weights(layers)
        insert_pairs(model, self._activation_scales(layers), {})
        return bytes(model.SerializeToString())

    def _activation_scales(self, layers: Collection[str]) -> dict[Edge, Floats]:
        edges = quantised_edges(self.network, layers)
        return {edge: np.array(self.scales[t][self.choices.get(t, 0)], np.float32) for edge, t in edges.items()}

    def _with_rounded_weights(self, layers: Collection[str]) -> ModelProto:
        source = self.network.model.graph
        model = make_model(helper.make_graph(source.node, source.name, source.input, source.output))
        for node in model.graph.node:
            if node.name not in layers:
                continue
            fitted = self.weights[node.name]
            constants = {f"{node.name}/int8/weight": fitted.levels * fitted.scales}
            if len(fitted.shifts):
                bias = sum(self.network.constant(name) for name in node.input[2:] if name)
                constants[f"{node.name}/int8/bias"] = bias + fitted.shifts[self.choices.get(node.input[0], 0)]
            node.input[1 : 1 + len(constants)] = constants
            model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
        used = {name for node in model.graph.node for name in node.input}
        model.graph.initializer.extend(tensor for tensor in source.initializer if tensor.name in used)
        return model
