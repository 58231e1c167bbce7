"""The default detector's loss: several cells learn each object, and a cell's score learns its box's IoU."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import distance_box_iou_loss

from lookonce_train.losses.boxes import IGNORED, Truth, centre_and_size, paired_iou, to_corners
from lookonce_train.models.grids import STRIDES
from lookonce_train.models.network import Size

_CELLS_AN_OBJECT = 10
_IOU_POWER, _SCORE_POWER = 4.0, 0.5  # of a cell's fitness for an object, as in task-aligned learning
_MIN_REACH_PX = 8  # from an object's centre, so that even a speck has four cells of the finest grid
_MAX_LOG_SIZE = 8  # keeps exp finite
_BOX_WEIGHT = 2.0
_NEGATIVE_WEIGHT, _FOCUS = 0.75, 2.0  # the varifocal loss's


class Cells(NamedTuple):
    """The grids of an input, laid end to end as the network's output has them."""

    xy: Tensor  # (cells, 2) column and row
    stride: Tensor  # (cells, 1)
    centre: Tensor  # (cells, 2) in pixels
    first: Tensor  # (grids,) each grid's first cell
    extent: Tensor  # (grids, 2) each grid's columns and rows
    around: Tensor  # (9, 2) the steps to a cell's neighbours and itself


@lru_cache(maxsize=8)
def cells_of(size: Size, device: torch.device) -> Cells:
    extent = torch.tensor([(size[1] // stride, size[0] // stride) for stride in STRIDES])
    counts = extent.prod(1)
    xy = torch.cat(
        [torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) for columns, rows in extent.tolist()]
    )
    xy = xy.flip(1)
    stride = torch.tensor(STRIDES).repeat_interleave(counts)[:, None]
    around = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
    parts = xy, stride, (xy + 0.5) * stride, counts.cumsum(0) - counts, extent, around
    return Cells(*(part.to(device) for part in parts))


def decode(raw: Tensor, cell: Tensor, cells: Cells) -> Tensor:
    """(..., 4) xyxy in pixels from the (..., 4) raw boxes of the cells numbered `cell`: the runtime's `stride_exp`."""
    stride = cells.stride[cell]
    return to_corners((raw[..., :2] + cells.xy[cell]) * stride, raw[..., 2:].clamp(max=_MAX_LOG_SIZE).exp() * stride)


@torch.no_grad()
def assign(boxes: Tensor, logits: Tensor, truth: Truth, cells: Cells) -> tuple[Tensor, Tensor, Tensor]:
    """The positive cells: each one's object, its number, and its box's IoU, which is the score that it should give.

    Only the 3×3 cells around an object's centre, in each grid, are candidates. So the cost grows with the
    objects, not with objects × cells.
    """
    centre, size = centre_and_size(truth.xyxy)
    home = (centre[:, None] / cells.stride[cells.first]).long()  # (G, grids, 2)
    xy = home[:, :, None] + cells.around  # (G, grids, 9, 2)
    on_grid = ((xy >= 0) & (xy < cells.extent[:, None])).all(-1)
    cell = ((cells.first[:, None] + xy[..., 1] * cells.extent[:, :1] + xy[..., 0]) * on_grid).flatten(1)  # (G, 27)
    reach = (size / 2).clamp(min=_MIN_REACH_PX)[:, None]
    inside = on_grid.flatten(1) & ((cells.centre[cell] - centre[:, None]).abs() <= reach).all(-1)

    picture = truth.picture[:, None]
    iou = paired_iou(decode(boxes[picture, :, cell], cell, cells), truth.xyxy[:, None]).clamp(min=1e-3)
    score = logits[picture, truth.class_id[:, None], cell].sigmoid().clamp(min=1e-6)
    fitness, best = (iou**_IOU_POWER * score**_SCORE_POWER * inside).topk(_CELLS_AN_OBJECT)
    cell, iou = cell.gather(1, best), iou.gather(1, best) * (fitness > 0)

    # A cell that several objects want goes to the one that its box fits best. Objects that tie share it.
    slot = picture * len(cells.xy) + cell
    best_iou = iou.new_zeros(len(boxes) * len(cells.xy)).scatter_reduce(0, slot.flatten(), iou.flatten(), "amax")
    kept = (iou > 0) & (iou == best_iou[slot])
    owner, rank = kept.nonzero(as_tuple=True)
    return owner, cell[owner, rank], iou[owner, rank]


def grids_loss(boxes: Tensor, logits: Tensor, truth: Truth, size: Size) -> dict[str, Tensor]:
    """From float32 (N, 4, cells) raw boxes and (N, C, cells) logits, for inputs of `size`."""
    cells = cells_of(size, boxes.device)
    objects, ignored = truth.where(truth.class_id != IGNORED), truth.where(truth.class_id == IGNORED)
    owner, cell, target = assign(boxes, logits, objects, cells)
    owners = objects.where(owner)
    total = target.sum().clamp(min=1)

    box_losses = distance_box_iou_loss(decode(boxes[owners.picture, :, cell], cell, cells), owners.xyxy)

    wanted = torch.zeros_like(logits)
    wanted[owners.picture, owners.class_id, cell] = target
    covered = ((cells.centre > ignored.xyxy[:, None, :2]) & (cells.centre < ignored.xyxy[:, None, 2:])).all(-1)
    counted = torch.zeros_like(logits[:, 0]).index_add(0, ignored.picture, covered.float()) == 0  # (N, cells)
    counted[owners.picture, cell] = True
    # Varifocal weights: positives by their target, and the flood of easy negatives hardly at all.
    weight = torch.where(wanted > 0, wanted, _NEGATIVE_WEIGHT * logits.detach().sigmoid() ** _FOCUS)
    score_losses = binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (weight * counted[:, None])

    return {"box": _BOX_WEIGHT * (box_losses * target).sum() / total, "score": score_losses.sum() / total}
