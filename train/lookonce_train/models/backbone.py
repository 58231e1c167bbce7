"""A timm model as a detector's trunk."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.mobilenetv3 import MobileNetV3Features
from torch import Tensor, nn

from lookonce.errors import LookonceError
from lookonce_train.models.network import MIN_SIDE
from lookonce_train.quiet import quiet

_OFFLINE = (
    "To work offline, pass --backbone-weights FILE with a copy of its model.safetensors, "
    "or --no-pretrained to start from random weights."
)


class Backbone(nn.Module):
    """Maps RGB in [0, 1] to the feature maps at `strides`. `weights` is a file, True to download, or False."""

    mean: Tensor
    gain: Tensor

    def __init__(self, name: str, strides: Sequence[int], weights: bool | Path, lean: bool = False) -> None:
        super().__init__()
        self.body = _create(name, weights)
        if lean:
            _drop_widening(self.body)
        config: Any = self.body.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"]).reshape(1, 3, 1, 1))
        self.register_buffer("gain", 1 / torch.tensor(config["std"]).reshape(1, 3, 1, 1))

        shapes, self._layer_strides = self._probe(name)
        at_stride = {MIN_SIDE // shape[2]: index for index, shape in enumerate(shapes) if shape[2] == shape[3]}
        if not at_stride.keys() >= set(strides):
            raise LookonceError(
                f"The backbone {name} has feature maps at strides {sorted(at_stride)}; expected {list(strides)}. "
                "Choose a convolutional one, such as resnet18."
            )
        self._picked = [at_stride[stride] for stride in strides]
        self.channels = [shapes[index][1] for index in self._picked]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body((images - self.mean) * self.gain)
        return [maps[index] for index in self._picked]

    def layers_up_to(self, stride: int) -> list[nn.Module]:
        """The first layers, up to the last whose output has at most this stride."""
        fine = [index for index, (_, found) in enumerate(self._layer_strides) if found <= stride]
        return [self.body.get_submodule(name) for name, _ in self._layer_strides[: fine[-1] + 1]] if fine else []

    def _probe(self, name: str) -> tuple[list[torch.Size], list[tuple[str, float]]]:
        """The feature maps' shapes, and each layer's name and stride in the order that they run."""
        layers: list[tuple[str, float]] = []
        names = {layer: key for key, layer in self.body.named_modules()}

        def note(layer: nn.Module, _: Any, output: Tensor) -> None:
            layers.append((names[layer], MIN_SIDE / output.shape[2]))

        hooks = [layer.register_forward_hook(note) for layer in names if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
        try:
            with torch.no_grad():
                maps = self.body.eval()(torch.zeros(1, 3, MIN_SIDE, MIN_SIDE))
        except (AssertionError, RuntimeError) as error:
            raise LookonceError(
                f"The backbone {name} takes only one size ({error}). Choose a convolutional one, such as resnet18."
            ) from error
        self.body.train()
        for hook in hooks:
            hook.remove()
        return [feature.shape for feature in maps], layers


def _drop_widening(body: nn.Module) -> None:
    """A MobileNet ends by widening its last map for the classifier, which the neck would only narrow again."""
    if isinstance(body, MobileNetV3Features):
        layers = [layer for layer in body.blocks[-1].modules() if isinstance(layer, nn.Conv2d)]
        if [layer.kernel_size for layer in layers] == [(1, 1)]:
            body.blocks[-1] = nn.Identity()


def _create(name: str, weights: bool | Path) -> nn.Module:
    # Only timm's own names: a checkpoint that names "hf-hub:..." must not make us fetch anything.
    if ":" in name or not timm.is_model(name):
        near = get_close_matches(name, timm.list_models(), n=3)
        advice = f"Did you mean {' or '.join(near)}?" if near else "`timm.list_models()` names them all."
        raise LookonceError(f"The backbone {name!r} is not a timm model. {advice}")
    if isinstance(weights, Path) and not weights.is_file():
        raise LookonceError(f"{weights} is not a file; expected the weights of {name}, such as its model.safetensors.")
    overlay = {"file": str(weights)} if isinstance(weights, Path) else None
    try:
        with quiet("timm", "huggingface_hub"):  # they warn of the classifier that we drop, and of each retry
            return timm.create_model(name, pretrained=bool(weights), pretrained_cfg_overlay=overlay, features_only=True)
    except Exception as error:  # timm, the hub's client and the file readers share no base class
        cause = str(error).strip().partition("\n")[0][:200]
        if weights is True:
            raise LookonceError(f"The weights of {name} cannot be downloaded ({cause}). {_OFFLINE}") from error
        source = f" from {weights}" if weights else ""
        raise LookonceError(f"The backbone {name} cannot be built{source}: {cause}") from error
