"""Even out the ranges of a tensor's channels, which have to share one INT8 scale.

Between two layers with only a ReLU or nothing between them, a channel can be multiplied in the first layer's
weights and divided in the second's. The network computes what it did, and no node is added. SiLU does not allow it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import numpy_helper

from lookonce_export.int8.network import Layer, Network
from lookonce_export.int8.scales import Floats

_HOMOGENEOUS_OPS = ("Relu", "LeakyRelu", "PRelu")  # f(kx) = k f(x) for k > 0
_MOST_GAIN = 16  # a channel that is quiet on the calibration pictures may be loud on others


def equalisable(network: Network) -> dict[str, Layer]:
    """The tensors that only convolutions read, and the convolution that makes each."""

    def owns_weights(name: str) -> bool:
        layer = network.layers.get(name)
        if layer is None or layer.node.op_type != "Conv":
            return False
        return all(c in network.constants and len(network.consumers[c]) == 1 for c in layer.node.input[1:])

    found = {}
    for tensor in dict.fromkeys(layer.source for layer in network.layers.values()):
        node = network.producer.get(tensor)
        if node is not None and node.op_type in _HOMOGENEOUS_OPS and len(network.consumers[node.input[0]]) == 1:
            node = network.producer.get(node.input[0])
        if node is not None and all(owns_weights(end.name) for end in (node, *network.consumers[tensor])):
            found[tensor] = network.layers[node.name]
    return found


def equalise(network: Network, ranges: Mapping[str, Floats]) -> None:
    """Change the network's weights in place, given the `channel_ranges` of its `equalisable` tensors."""

    def multiply(name: str, factor: Floats) -> None:
        constant = network.constant(name)
        factor = factor.reshape(factor.shape + (1,) * (constant.ndim - factor.ndim))
        network.constants[name].CopyFrom(numpy_helper.from_array(constant * factor, name))

    for tensor, maker in equalisable(network).items():
        if not ranges[tensor].any():
            continue
        readers = [network.layers[node.name] for node in network.consumers[tensor]]
        gain = ranges[tensor].max() / np.maximum(ranges[tensor], ranges[tensor].max() / _MOST_GAIN)
        # A depthwise layer's own scales absorb the gain. Any other pays in its weights, so the two meet halfway.
        if any(reader.groups != len(gain) for reader in readers):
            gain = np.sqrt(gain)
        for name in maker.node.input[1:]:
            multiply(name, gain)
        for reader in readers:
            outputs = network.constants[reader.node.input[1]].dims[0]
            multiply(reader.node.input[1], 1 / gain.reshape(reader.groups, -1).repeat(outputs // reader.groups, axis=0))
