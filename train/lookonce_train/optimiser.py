"""A recipe's optimisers for a network, and the running average of its weights."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lookonce_train.muon import Muon, suits_muon
from lookonce_train.recipes import Recipe

_AVERAGED_SHARE = 0.05  # of the steps so far, so that a run of any length ends on a mean of its last stretch
_MAX_AVERAGED_STEPS = 5000


class Optimiser:
    """Steps a network's parameters at a share of their peak learning rates."""

    def __init__(self, network: nn.Module, recipe: Recipe, pretrained: bool) -> None:
        self._parameters = {name: weights for name, weights in network.named_parameters() if weights.requires_grad}
        self._max_gradient_norm = recipe.max_gradient_norm
        self.skipped = 0
        """How many steps in a row had a gradient that was not finite."""
        plain: dict[tuple[float, bool], list[Tensor]] = defaultdict(list)
        matrices: dict[float, list[Tensor]] = defaultdict(list)
        for name, weights in self._parameters.items():
            share = recipe.pretrained_lr_share if pretrained and name.startswith("trunk.") else 1.0
            if recipe.muon_rate and suits_muon(network, name):
                matrices[share * recipe.lr * recipe.muon_rate].append(weights)
            else:
                plain[share * recipe.lr, weights.ndim > 1 and not name.endswith("bias")].append(weights)

        groups = [
            {"params": members, "lr": lr, "weight_decay": recipe.weight_decay * decays}
            for (lr, decays), members in plain.items()
        ]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.SGD(groups, momentum=0.9, fused=True)
            if recipe.optimiser == "sgd"
            else torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        ]
        if matrices:
            groups = [{"params": members, "lr": lr} for lr, members in matrices.items()]
            self._parts.append(Muon(groups, recipe.weight_decay))
        self._peaks = [(group, group["lr"]) for part in self._parts for group in part.param_groups]

    def step(self, lr_share: float, scaler: torch.amp.GradScaler) -> None:
        """Use the gradients up. If any is not finite, as float16's often are at first, no weight moves."""
        for group, peak in self._peaks:
            group["lr"] = peak * lr_share
        for part in self._parts:
            scaler.unscale_(part)
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), self._max_gradient_norm, foreach=True)
        # Not `scaler.step`: it judges each part alone, and a first step that it skips leaves fused SGD's momenta unset.
        self.skipped = 0 if norm.isfinite() else self.skipped + 1
        for part in self._parts:
            if not self.skipped:
                part.step()
            part.zero_grad()
        scaler.update()

    def state(self) -> dict[str, Tensor]:
        """Momenta and the like, as `PARAMETER:KIND`."""
        names: dict[Tensor, str] = {weights: name for name, weights in self._parameters.items()}
        return {
            f"{names[weights]}:{kind}": value
            for part in self._parts
            for weights, state in part.state.items()
            for kind, value in state.items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        states: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        for key, value in tensors.items():
            name, kind = key.split(":")
            weights = self._parameters[name]
            # Fused steps walk memory in order, so a momentum must be laid out as its parameter is.
            like_weights = value.shape == weights.shape
            states[weights][kind] = torch.empty_like(weights).copy_(value) if like_weights else value.to(weights.device)
        for part in self._parts:
            for group in part.param_groups:
                part.state.update({weights: states[weights] for weights in group["params"] if weights in states})


class Average:
    """A copy of a network whose weights and batch-norm statistics are a running mean of the original's."""

    def __init__(self, network: nn.Module) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._live, self._mean = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (network, self.network)
        )

    def update(self, steps_done: int) -> None:
        torch._foreach_lerp_(self._mean, self._live, 1 / min(1 + steps_done * _AVERAGED_SHARE, _MAX_AVERAGED_STEPS))
