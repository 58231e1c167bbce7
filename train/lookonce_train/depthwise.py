"""Quicker gradients for depthwise convolutions in bfloat16 on a CPU.

oneDNN has no kernel for the filters' gradient beyond 3×3, nor for a strided layer's input gradient.
With its fallbacks, six such layers take half of the default model's step.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


def quicken_depthwise(network: nn.Module) -> None:
    """Give those layers the gradients below. Their weights and results stay as they are."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and _is_plain_depthwise(layer)
            and (layer.kernel_size[0] > 3 or layer.stride[0] > 1)
        ):
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _is_plain_depthwise(layer: nn.Conv2d) -> bool:
    plain = layer.bias is None and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    return plain and isinstance(layer.padding, tuple) and layer.groups == layer.in_channels == layer.out_channels


def _forward(layer: nn.Conv2d, features: Tensor) -> Any:
    return _Depthwise.apply(features, layer.weight.to(features.dtype), layer.stride, layer.padding)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, filters: Tensor, stride: Any, padding: Any) -> Tensor:
        context.save_for_backward(features, filters)
        context.geometry = stride, padding
        return conv2d(features, filters, None, stride, padding, 1, len(filters))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (features, filters), (stride, padding) = context.saved_tensors, context.geometry
        batch, channels, height, width = features.shape
        # The filters' gradient is itself a depthwise convolution: of each picture's channel with its own gradient.
        stacked = features.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = gradient.to(features.dtype).reshape(-1, 1, *gradient.shape[2:])
        each = conv2d(stacked, kernels, None, 1, padding, stride, batch * channels)
        of_filters = each[0, :, : filters.shape[2], : filters.shape[3]].reshape(batch, *filters.shape).sum(0)

        dtype = torch.float32 if max(stride) > 1 else features.dtype
        like_features = torch.empty_like(features, dtype=dtype)  # only its shape and layout are read
        of_features, _, _ = torch.ops.aten.convolution_backward(
            *(gradient.to(dtype), like_features, filters.to(dtype), None, stride, padding, (1, 1)),
            *(False, (0, 0), channels, (context.needs_input_grad[0], False, False)),
        )
        return of_features, of_filters, None, None
