"""`--init`: carrying learnt weights into a network for another size, head or set of classes."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.fusion import fuse_conv_bn_weights

from lookonce.errors import LookonceError
from lookonce_train.checkpoint import read_checkpoint, restore_network
from lookonce_train.models.architecture import Architecture
from lookonce_train.models.darknet import BATCH_NORM_EPSILON, read_any_darknet
from lookonce_train.models.network import Network, Size

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Weights to begin with: a whole detector's, or a trunk's."""

    path: Path
    architecture: Architecture
    weights: Mapping[str, Tensor]
    detector: Network | None

    @property
    def size(self) -> Size | None:
        return (self.detector.spec.input.height, self.detector.spec.input.width) if self.detector else None


def read_start(path: Path) -> Start:
    """From a run, a checkpoint of `train` or `pretrain`, or a darknet file."""
    if path.suffix.lower() == ".weights" or path.suffix[1:].isdecimal():  # darknet names trunks `NAME.conv.24`
        architecture, module = read_any_darknet(path)
        return Start(path, architecture, module.state_dict(), module if isinstance(module, Network) else None)
    checkpoint = read_checkpoint(path)
    detector = restore_network(checkpoint, path) if checkpoint.identity.task == "detect" else None
    return Start(path, checkpoint.identity.architecture, checkpoint.part("weights"), detector)


def fitted_to(start: Start, wanted: Architecture) -> Architecture:
    """`wanted`, lean or not as it must be to take the start's layers."""
    given = start.architecture
    same_model, lacks_layers = given.name == wanted.name, given.lean and given.family == "grids"
    if given.backbone and given.backbone == wanted.backbone and (same_model or lacks_layers):
        return replace(wanted, lean=given.lean)
    return wanted


@torch.no_grad()
def carry_over(start: Start, network: Network) -> None:
    """Copy the trunk, every later layer that fits, and the outputs of the classes that have the same name."""
    own = network.state_dict()
    given = _with_norms_as_in(start.weights, own)
    fitting = {name: tensor for name, tensor in given.items() if name in own and own[name].shape == tensor.shape}
    if any(name.startswith("trunk.") and name not in fitting for name in own):
        raise LookonceError(
            f"The trunk in {start.path} ({_trunk_of(start.architecture)}) does not fit this model's "
            f"({_trunk_of(network.architecture)}). Leave out --model and its options to use the file's own."
        )

    # An output's row means a class, so it is never copied by its position.
    outputs = [*network.box_weights(), *network.class_weights()]
    fresh = [weights.clone() for weights in outputs]
    network.load_state_dict(fitting, strict=False)
    for weights, untouched in zip(outputs, fresh, strict=True):
        weights.copy_(untouched)
    kept = _carry_outputs(start.detector, network) if start.detector else 0
    share = sum(tensor.numel() for tensor in fitting.values()) / sum(tensor.numel() for tensor in own.values())
    log.info("Starting from %s: %.0f%% of the weights, and %d of the classes.", start.path, share * 100, kept)


def _carry_outputs(source: Network, network: Network) -> int:
    """Returns how many classes the two share."""
    if [each.shape for each in source.box_weights()] != [each.shape for each in network.box_weights()]:
        return 0
    for weights, learnt in zip(network.box_weights(), source.box_weights(), strict=True):
        weights.copy_(learnt)
    known = {name: index for index, name in enumerate(source.spec.class_names)}
    shared = {index: known[name] for index, name in enumerate(network.spec.class_names) if name in known}
    for weights, learnt in zip(network.class_weights(), source.class_weights(), strict=True):
        weights[list(shared)] = learnt[list(shared.values())]
    return len(shared)


def _with_norms_as_in(given: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Fold batch norms into their convolutions where `own` has a bias instead, as for extraction into `yolov1`."""
    result = dict(given)
    for block in (name.removesuffix("conv.bias") for name in own if name.endswith(".conv.bias")):
        if f"{block}norm.weight" in given:
            mean, variance, scale, shift = (
                given[f"{block}norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
            )
            result[f"{block}conv.weight"], result[f"{block}conv.bias"] = fuse_conv_bn_weights(
                given[f"{block}conv.weight"], None, mean, variance, BATCH_NORM_EPSILON, scale, shift
            )
    return result


def _trunk_of(architecture: Architecture) -> str:
    norm = "with" if architecture.batch_norm else "without"
    return architecture.backbone or f"YOLOv1's {architecture.trunk} one, {norm} batch norm"
