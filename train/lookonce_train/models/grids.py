"""The default detector: YOLO's grid at three strides, on a timm backbone.

Beyond the backbone it has only convolutions, batch norm, ReLU, addition and nearest upsampling, which TensorRT
fuses and INT8 keeps. Boxes leave it undecoded, so no tensor mixes pixels with scores.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from lookonce.spec import InputSpec, ModelSpec, OutputSpec
from lookonce_train.models.architecture import Architecture
from lookonce_train.models.backbone import Backbone
from lookonce_train.models.network import Network, Size

STRIDES = (8, 16, 32)
_FIRST_BOX_CELLS = 4  # an untrained box's side; it sends small objects to fine grids from the first step
_FIRST_SCORE = 0.01  # most cells are empty: starting near that spares the backbone a first, wild gradient


def _conv(inputs: int, outputs: int, kernel: int = 1, *, groups: int = 1, relu: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


def _separable(width: int) -> nn.Sequential:
    return nn.Sequential(_conv(width, width, 3, groups=width), _conv(width, width))


class _Level(nn.Module):
    """One grid: its share of the top-down neck, and its head."""

    def __init__(self, inputs: int, width: int, num_classes: int, lean: bool) -> None:
        super().__init__()
        self.lateral = _conv(inputs, width, relu=False)
        self.mix = _separable(width) if lean else _conv(width, width, 3)
        self.tower = _separable(width)
        self.box = nn.Conv2d(width, 4, 1)
        self.classes = nn.Conv2d(width, num_classes, 1)
        with torch.no_grad():
            self.box.weight.normal_(std=0.01)
            self.classes.weight.normal_(std=0.01)
            _bias(self.box).copy_(torch.tensor([0.5, 0.5, math.log(_FIRST_BOX_CELLS), math.log(_FIRST_BOX_CELLS)]))
            _bias(self.classes).fill_(math.log(_FIRST_SCORE / (1 - _FIRST_SCORE)))


def _bias(conv: nn.Conv2d) -> Tensor:
    assert conv.bias is not None
    return conv.bias


class GridsNetwork(Network):
    """Gives (N, 4 + C, cells): each cell's raw box, then its class scores, which track the box's IoU."""

    def __init__(
        self, architecture: Architecture, class_names: tuple[str, ...], size: Size, weights: bool | Path
    ) -> None:
        cells = sum((size[0] // stride) * (size[1] // stride) for stride in STRIDES)
        output = OutputSpec("columns", cells, box="stride_exp", strides=STRIDES)
        # A score tracks its box's IoU, so the usual 0.25 would keep mostly boxes that miss.
        super().__init__(architecture, ModelSpec(InputSpec(*size), output, class_names, score=0.5))
        self.trunk = backbone = Backbone(architecture.backbone or "", STRIDES, weights, architecture.lean)
        self._levels = [
            _Level(channels, architecture.width, len(class_names), architecture.lean and stride == STRIDES[0])
            for channels, stride in zip(backbone.channels, STRIDES, strict=True)
        ]
        self.levels = nn.ModuleList(self._levels)

    def forward(self, images: Tensor) -> Tensor:
        boxes, logits = self.boxes_and_logits(images)
        return torch.cat([boxes, logits.sigmoid()], dim=1)

    def boxes_and_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 4, cells) and (N, C, cells), the finest grid first."""
        boxes: list[Tensor] = []
        logits: list[Tensor] = []
        coarser = None
        for level, features in zip(self._levels[::-1], self.trunk(images)[::-1], strict=True):
            features = level.lateral(features)
            if coarser is not None:
                features = features + nn.functional.interpolate(coarser, scale_factor=2.0)
            coarser = level.mix(features)
            features = level.tower(coarser)
            cells = features.shape[2] * features.shape[3]
            boxes.insert(0, level.box(features).reshape(-1, 4, cells))
            logits.insert(0, level.classes(features).reshape(-1, self.spec.num_classes, cells))
        return torch.cat(boxes, dim=2), torch.cat(logits, dim=2)

    def box_weights(self) -> Sequence[Tensor]:
        return [weights for level in self._levels for weights in level.box.parameters()]

    def class_weights(self) -> Sequence[Tensor]:
        return [weights for level in self._levels for weights in level.classes.parameters()]
