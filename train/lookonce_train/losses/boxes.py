"""A batch's labels, and the box arithmetic that both losses need."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

IGNORED = -1
"""The class of a region where nothing is asked of the network: a crowd, or the stub of a cropped object."""


class Truth(NamedTuple):
    """All the boxes of a batch."""

    picture: Tensor  # (G,) the position in the batch
    xyxy: Tensor  # (G, 4) in the input's pixels
    class_id: Tensor  # (G,), or IGNORED

    def where(self, index: Tensor) -> Truth:
        return Truth(self.picture[index], self.xyxy[index], self.class_id[index])


def to_corners(centre: Tensor, size: Tensor) -> Tensor:
    """(..., 4) xyxy from (..., 2) centres and sizes."""
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def centre_and_size(xyxy: Tensor) -> tuple[Tensor, Tensor]:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]


def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of each xyxy box in `a` with its counterpart in `b`. Shapes (..., 4) broadcast."""
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / (areas - shared).clamp(min=1e-12)
