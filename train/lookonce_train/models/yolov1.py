"""YOLOv1's networks: the paper's two, darknet's two, and the paper's output on a timm backbone."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lookonce.spec import InputSpec, ModelSpec, OutputSpec
from lookonce_train.models.architecture import Architecture, Head, Trunk
from lookonce_train.models.backbone import Backbone
from lookonce_train.models.network import COARSEST_STRIDE, Network, Size

PAPER_SIZE = (448, 448)
_SLOPE = 0.1


class _C(NamedTuple):
    """A convolution, and whether a 2×2 max-pool follows it."""

    kernel: int
    filters: int
    stride: int = 1
    pool: bool = False


_TRUNKS: dict[Trunk, list[_C]] = {
    "full": [
        *[_C(7, 64, stride=2, pool=True), _C(3, 192, pool=True)],
        *[_C(1, 128), _C(3, 256), _C(1, 256), _C(3, 512, pool=True)],
        *[_C(1, 256), _C(3, 512)] * 4,
        *[_C(1, 512), _C(3, 1024, pool=True)],
        *[_C(1, 512), _C(3, 1024)] * 2,
    ],
    "tiny": [*(_C(3, filters, pool=True) for filters in (16, 32, 64, 128, 256, 512)), _C(3, 1024)],
}
_TRUNK_STRIDES: dict[Trunk, int] = {"full": 32, "tiny": 64}
TRUNK_CHANNELS = 1024

_FOUR_MORE = [_C(3, 1024), _C(3, 1024, stride=2), _C(3, 1024), _C(3, 1024)]
_HEAD_CONVOLUTIONS: dict[Head, list[_C]] = {
    "paper": _FOUR_MORE,
    "darknet": _FOUR_MORE,
    "fast": [_C(3, 1024), _C(3, 1024)],
    "tiny": [_C(3, 256)],
}


class ConvBlock(nn.Module):
    """A convolution, batch norm or a bias, leaky ReLU, and perhaps a max-pool."""

    def __init__(self, inputs: int, layer: _C, batch_norm: bool) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, layer.filters, layer.kernel, layer.stride, layer.kernel // 2, bias=not batch_norm)
        self.norm = nn.BatchNorm2d(layer.filters) if batch_norm else nn.Identity()
        self.pool = nn.MaxPool2d(2) if layer.pool else nn.Identity()
        _keep_variance(self.conv)

    def forward(self, features: Tensor) -> Tensor:
        pooled: Tensor = self.pool(nn.functional.leaky_relu(self.norm(self.conv(features)), _SLOPE, inplace=True))
        return pooled


class LocallyConnected(nn.Module):
    """A padded 3×3 convolution with filters of its own at every position. Gives (N, outputs, positions)."""

    def __init__(self, inputs: int, outputs: int, positions: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(positions, inputs * 9, outputs).normal_(std=(2 / (inputs * 9)) ** 0.5))
        self.bias = nn.Parameter(torch.zeros(outputs, positions))

    def forward(self, features: Tensor) -> Tensor:
        _, channels, rows, columns = features.shape
        padded = nn.functional.pad(features, (1, 1, 1, 1))
        # Slices, where `unfold` would export as gathers.
        shifts = [padded[:, :, y : y + rows, x : x + columns] for y in range(3) for x in range(3)]
        patches = torch.stack(shifts, dim=2).reshape(-1, channels * 9, rows * columns)
        return (patches.permute(2, 0, 1) @ self.weight).permute(1, 2, 0) + self.bias


class Passthrough(nn.Module):
    """Folds a backbone's maps at strides 8, 16 and 32 into one at 32.

    The last map alone hardly says where in its cell a small object lies, and x and y are most of the loss.
    """

    STRIDES = (8, 16, 32)

    def __init__(self, channels: Sequence[int], width: int, batch_norm: bool) -> None:
        super().__init__()
        self.folds = nn.ModuleList()
        for inputs, stride in zip(channels, self.STRIDES, strict=True):
            side = COARSEST_STRIDE // stride
            narrow = max(1, width // (2 * side))
            fold = nn.Conv2d(narrow, width, side, stride=side, bias=False)
            norm = nn.BatchNorm2d(width) if batch_norm else nn.Identity()
            self.folds.append(nn.Sequential(ConvBlock(inputs, _C(1, narrow), batch_norm), fold, norm))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        fine, middle, coarse = (fold(features) for fold, features in zip(self.folds, maps, strict=True))
        return nn.functional.leaky_relu(fine + middle + coarse, _SLOPE)


def _keep_variance(layer: nn.Conv2d | nn.Linear) -> None:
    """PyTorch's own initial weights shrink the signal at each layer: none would be left after 24 without batch norm."""
    nn.init.kaiming_normal_(layer.weight, a=_SLOPE)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


def _blocks(inputs: int, layers: Sequence[_C], batch_norm: bool) -> nn.Sequential:
    widths = [inputs, *(layer.filters for layer in layers)]
    return nn.Sequential(*(ConvBlock(width, layer, batch_norm) for width, layer in zip(widths, layers, strict=False)))


def make_trunk(architecture: Architecture) -> nn.Sequential:
    """The convolutions that are pretrained: the first 20, or the tiny networks' first 7."""
    return _blocks(3, _TRUNKS[architecture.trunk], architecture.batch_norm)


def _connected(head: Head, channels: int, positions: int) -> tuple[nn.Sequential, int]:
    """The layers between the last convolution and the output, and how many values they give."""
    leaky, dropout = nn.LeakyReLU(_SLOPE), nn.Dropout(0.5)
    if head == "tiny":
        return nn.Sequential(nn.Flatten()), channels * positions
    if head == "darknet":
        return nn.Sequential(LocallyConnected(channels, 256, positions), leaky, dropout, nn.Flatten()), 256 * positions
    widths = [channels * positions, *([256] if head == "fast" else []), 4096]
    linears = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
    for linear in linears:
        _keep_variance(linear)
    return nn.Sequential(nn.Flatten(), *linears, leaky, dropout), 4096


class YoloV1(Network):
    """Gives (N, S, S, 5B + C), all linear: B × (x, y, √w, √h, confidence), then the class probabilities."""

    output: nn.Conv2d | nn.Linear

    def __init__(
        self, architecture: Architecture, class_names: tuple[str, ...], size: Size, weights: bool | Path
    ) -> None:
        grid, head = architecture.grid, architecture.head
        output = OutputSpec("cells", grid**2 * architecture.boxes, box="cell_sqrt", objectness=True, grid=grid)
        spec = ModelSpec(InputSpec(*size, resize="stretch"), output, class_names, score=0.2, multi_label=True)
        super().__init__(architecture, spec)
        self._depth = spec.output_shape[-1]

        if architecture.backbone:
            self.trunk = backbone = Backbone(architecture.backbone, Passthrough.STRIDES, weights, architecture.lean)
            self.neck: nn.Module = Passthrough(backbone.channels, architecture.width, architecture.batch_norm)
            channels, stride = architecture.width, COARSEST_STRIDE
        else:
            self.trunk, self.neck = make_trunk(architecture), nn.Identity()
            channels, stride = TRUNK_CHANNELS, _TRUNK_STRIDES[architecture.trunk]
        rows, columns = size[0] // stride, size[1] // stride

        if head == "conv":
            halve = min(rows, columns) >= 2 * grid
            # A backbone already sees far enough, and 3×3 filters on so few cells learn a small dataset by heart.
            each = _C(1 if architecture.lean else 3, architecture.width)
            layers = [_C(3, architecture.width, stride=2) if halve else each, each]
            self.hidden = nn.Sequential()
            self.output = nn.Conv2d(architecture.width, self._depth, 1)
        else:
            layers = _HEAD_CONVOLUTIONS[head]
            if any(layer.stride == 2 for layer in layers):
                rows, columns = (rows + 1) // 2, (columns + 1) // 2
            self.hidden, inputs = _connected(head, layers[-1].filters, rows * columns)
            self.output = nn.Linear(inputs, grid**2 * self._depth)
        self.convolutions = _blocks(channels, layers, architecture.batch_norm)
        self._start_with_plain_boxes()

    def forward(self, images: Tensor) -> Tensor:
        features = self.hidden(self.convolutions(self.neck(self.trunk(images))))
        grid = self.architecture.grid
        if isinstance(self.output, nn.Linear):
            return torch.reshape(self.output(features), (-1, grid, grid, self._depth))
        if features.shape[2:] != (grid, grid):
            features = nn.functional.interpolate(features, (grid, grid), mode="bilinear")
        return torch.permute(self.output(features), (0, 2, 3, 1))

    def box_weights(self) -> Sequence[Tensor]:
        return [weights[: 5 * self.architecture.boxes] for weights in self._by_value()]

    def class_weights(self) -> Sequence[Tensor]:
        return [weights[5 * self.architecture.boxes :] for weights in self._by_value()]

    def _by_value(self) -> list[Tensor]:
        """The output layer's weight and bias, each with a cell's 5B + C values as its first axis."""
        return [weights.unflatten(0, (-1, self._depth)).transpose(0, 1) for weights in self.output.parameters()]

    @torch.no_grad()
    def _start_with_plain_boxes(self) -> None:
        """Outputs near a centred box of each size keep the first gradients small, and let the boxes specialise."""
        weight, bias = self._by_value()
        weight.normal_(std=0.03 / self.output.weight[0].numel() ** 0.5)
        bias.zero_()
        boxes = self.architecture.boxes
        for box in range(boxes):
            root_side = 0.2 + 0.4 * (box + 0.5) / boxes
            bias[5 * box : 5 * box + 4] = torch.tensor([0.5, 0.5, root_side, root_side])[:, None]


class Classifier(nn.Module):
    """A YOLOv1 trunk, an average pool and one connected layer, for pretraining. Gives (N, classes) logits."""

    def __init__(self, architecture: Architecture, num_classes: int) -> None:
        super().__init__()
        self.trunk = make_trunk(architecture)
        self.classifier = nn.Linear(TRUNK_CHANNELS, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.trunk(images).mean(dim=(2, 3)))
        return logits
