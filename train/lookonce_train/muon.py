"""Muon: momentum whose singular values are evened out, so that a step moves a layer in its rare directions too.

PyTorch's own takes no convolutions, and computes in bfloat16, which most CPUs emulate.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_MIN_FILTERS = 16
_MAX_WEIGHTS = 2**20  # for larger layers, the iteration would cost a CPU as much as the gradient
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan et al.'s coefficients: steep at 0, and ending near 1
_ITERATIONS = 4


def suits_muon(network: nn.Module, parameter_name: str) -> bool:
    """Dense convolutions with a batch norm after them, which is what having no bias shows."""
    layer = network.get_submodule(parameter_name.rpartition(".")[0])
    if not isinstance(layer, nn.Conv2d) or layer.groups > 1 or layer.bias is not None:
        return False
    return layer.out_channels >= _MIN_FILTERS and layer.weight.numel() <= _MAX_WEIGHTS


def orthogonalise(matrices: Tensor) -> Tensor:
    """(K, rows, columns) with the same singular vectors, and singular values near 1. Expects rows <= columns."""
    a, b, c = _QUINTIC
    # Newton–Schulz on the small Gram matrix alone: `product` gathers what the wide matrices are multiplied by.
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)
    gram = matrices @ matrices.mT
    # A closer bound on the largest singular value than the norm above, which saves an iteration.
    bound = gram.norm(dim=(1, 2), keepdim=True) + 1e-20
    gram = gram / bound
    product = None
    for iteration in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor * bound.rsqrt() if product is None else factor @ product
        if iteration < _ITERATIONS - 1:
            gram = factor @ gram @ factor
    assert product is not None
    return torch.bmm(product, matrices)


class Muon(torch.optim.Optimizer):
    """`lr` is a step's size as a share of the layer's first norm, so one rate suits any backbone's weights."""

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
            for weights in group["params"]:
                if weights.grad is None:
                    continue
                state = self.state[weights]
                if not state:
                    state.update(momentum=torch.zeros_like(weights), norm=weights.norm())
                state["momentum"].lerp_(weights.grad, 1 - _MOMENTUM)
                direction = _as_wide_matrix(weights.grad.lerp(state["momentum"], _MOMENTUM))  # Nesterov's
                alike[direction.shape].append((weights, direction))
            for shape, members in alike.items():
                steps = orthogonalise(torch.stack([direction for _, direction in members]))
                for (weights, _), step in zip(members, steps, strict=True):
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                    scale = self.state[weights]["norm"]
                    _as_wide_matrix(weights).addcmul_(step, scale, value=-group["lr"] / shape[0] ** 0.5)


def _as_wide_matrix(filters: Tensor) -> Tensor:
    """A view of channels-last filters."""
    matrix = filters.permute(0, 2, 3, 1).view(len(filters), -1)
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
