"""From a name or an architecture to a network."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch

from lookonce.errors import InvalidValueError
from lookonce.spec import MAX_CLASSES, require_whole
from lookonce_train.models.architecture import DEFAULT_MODEL, Architecture, Head, customise, preset
from lookonce_train.models.grids import GridsNetwork
from lookonce_train.models.network import COARSEST_STRIDE, Network, Size, require_size
from lookonce_train.models.yolov1 import PAPER_SIZE, YoloV1

GRIDS_SIZE = (320, 320)
_MAX_PARAMETERS = 500_000_000


def build_model(
    name: str = DEFAULT_MODEL,
    num_classes: int = 20,
    *,
    size: int | Size | None = None,
    backbone: str | None = None,
    pretrained: bool = False,
    head: Head | None = None,
    batch_norm: bool | None = None,
    grid: int | None = None,
    boxes: int | None = None,
) -> Network:
    """An untrained network, as `--model NAME` and the options of the same names make it.

    `build_model("yolov1", num_classes=20)` maps (N, 3, 448, 448) to (N, 7, 7, 30); `grid` is S and `boxes` is B.
    `pretrained` downloads a timm backbone's weights.
    """
    require_whole("num_classes", num_classes, 1, MAX_CLASSES)
    architecture = customise(preset(name), backbone=backbone, head=head, batch_norm=batch_norm, grid=grid, boxes=boxes)
    sides = as_size(size) or default_size(architecture)
    return build_network(architecture, [str(index) for index in range(num_classes)], sides, pretrained)


def build_network(
    architecture: Architecture, class_names: Sequence[str], size: Size, weights: bool | Path = False
) -> Network:
    """`weights` are a timm backbone's: a file, True to download them, or False for random ones."""
    require_size(size)
    names = tuple(class_names)
    if architecture.family == "grids":
        return GridsNetwork(architecture, names, size, weights)
    if architecture.head != "conv":
        _require_exportable(architecture, names, size)
    return YoloV1(architecture, names, size, weights)


def _require_exportable(architecture: Architecture, names: tuple[str, ...], size: Size) -> None:
    """Connected layers grow with the input's area, so they are counted before they are allocated."""
    with torch.device("meta"):
        count = sum(each.numel() for each in YoloV1(architecture, names, size, False).parameters())
    if count > _MAX_PARAMETERS:
        raise InvalidValueError(
            f"{architecture.name} would have {count:,} parameters at this size, over the {_MAX_PARAMETERS:,} that an "
            "ONNX file can hold. Use a smaller --size or --grid, or --head conv."
        )


def default_size(architecture: Architecture) -> Size:
    if architecture.family == "grids":
        return GRIDS_SIZE
    if architecture.head == "conv" and architecture.backbone:
        side = max(2, architecture.grid) * COARSEST_STRIDE  # the backbone's last map is then the grid itself
        return side, side
    return PAPER_SIZE


def as_size(size: int | Sequence[int] | None) -> Size | None:
    """(height, width) from a side or a pair."""
    if size is None:
        return None
    return (size, size) if isinstance(size, int) else (size[0], size[1])
