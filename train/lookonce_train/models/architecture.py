"""The models by name, and the settings that shape one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, get_args

from lookonce.errors import InvalidValueError
from lookonce.spec import require_choice, require_whole

Family = Literal["grids", "yolov1"]
Trunk = Literal["full", "tiny"]
Head = Literal["paper", "fast", "darknet", "tiny", "conv"]


@dataclass(frozen=True)
class Architecture:
    """A network's layers. Checkpoints store these fields, so a preset may change without breaking them."""

    name: str
    family: Family
    backbone: str | None = None  # a timm model; for YOLOv1, in place of `trunk`
    width: int = 64  # channels of the neck and heads, or of YOLOv1's convolutional head
    trunk: Trunk = "full"  # this and the next four are YOLOv1's
    head: Head = "paper"
    batch_norm: bool = False
    grid: int = 7  # S
    boxes: int = 2  # B
    # A MobileNet's widening stage is left out. A separable convolution mixes the finest grid; for YOLOv1, the
    # convolutional head has 1×1 filters.
    lean: bool = False

    def __post_init__(self) -> None:
        require_choice("family", self.family, get_args(Family))
        require_choice("trunk", self.trunk, get_args(Trunk))
        require_choice("head", self.head, get_args(Head))
        require_whole("width", self.width, 8, 2048)
        require_whole("grid", self.grid, 1, 64)
        require_whole("boxes", self.boxes, 1, 16)


DEFAULT_MODEL = "nano"
_RESNET18 = "resnet18.a1_in1k"

PRESETS = {
    preset.name: preset
    for preset in (
        Architecture("nano", "grids", "mobilenetv4_conv_small.e2400_r224_in1k", width=64, lean=True),
        Architecture("small", "grids", _RESNET18, width=96),
        Architecture("medium", "grids", "resnet50.a1_in1k", width=160),
        Architecture("yolov1", "yolov1"),
        Architecture("yolov1-fast", "yolov1", trunk="tiny", head="fast"),
        Architecture("yolov1-darknet", "yolov1", head="darknet", batch_norm=True, boxes=3),
        Architecture("yolov1-tiny", "yolov1", trunk="tiny", head="tiny", batch_norm=True),
        Architecture("yolov1-resnet18", "yolov1", _RESNET18, width=256, head="conv", batch_norm=True, lean=True),
    )
}


def preset(name: str) -> Architecture:
    """The architecture that `--model NAME` means."""
    require_choice("The model", name, tuple(PRESETS))
    return PRESETS[name]


def customise(
    base: Architecture,
    *,
    backbone: str | None = None,
    head: Head | None = None,
    batch_norm: bool | None = None,
    grid: int | None = None,
    boxes: int | None = None,
) -> Architecture:
    """`base` with the options that are not None."""
    if base.family != "yolov1" and (head, batch_norm, grid, boxes) != (None,) * 4:
        raise InvalidValueError(
            f"--head, --batch-norm, --grid and --boxes shape the yolov1 models, not {base.name}. Leave them out."
        )
    if backbone and base.backbone is None:
        # Connected layers learn every cell apart, which takes far more pictures than fine-tuning has.
        base = replace(PRESETS["yolov1-resnet18"], name=base.name, boxes=base.boxes, grid=base.grid)
    return replace(
        base,
        backbone=backbone or base.backbone,
        head=head or base.head,
        batch_norm=base.batch_norm if batch_norm is None else batch_norm,
        grid=base.grid if grid is None else grid,
        boxes=base.boxes if boxes is None else boxes,
    )
