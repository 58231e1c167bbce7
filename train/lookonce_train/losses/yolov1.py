"""YOLOv1's loss: five sums of squared errors."""

from __future__ import annotations

import torch
from torch import Tensor

from lookonce_train.losses.boxes import IGNORED, Truth, centre_and_size, paired_iou, to_corners
from lookonce_train.models.network import Size

LAMBDA_COORD = 5.0
LAMBDA_NO_OBJECT = 0.5


def decode(raw: Tensor, cell_xy: Tensor, grid: int) -> Tensor:
    """(..., 4) xyxy as fractions of the input, from (..., 4) x, y, √w, √h: the runtime's `cell_sqrt`."""
    return to_corners((raw[..., :2] + cell_xy) / grid, raw[..., 2:4].square())


def yolov1_loss(output: Tensor, truth: Truth, size: Size, boxes_per_cell: int) -> dict[str, Tensor]:
    """The five weighted terms, summed over a picture and averaged over the batch. `output` is (N, S, S, 5B + C)."""
    batch, grid = output.shape[:2]
    cells = output.flatten(0, 2)  # (N·S·S, 5B + C)
    boxes = cells[:, : 5 * boxes_per_cell].unflatten(1, (boxes_per_cell, 5))

    objects = truth.where(truth.class_id != IGNORED)
    objects = objects._replace(xyxy=objects.xyxy / objects.xyxy.new_tensor(size[::-1] * 2))
    objects, cell, cell_xy = _one_a_cell(objects, grid)
    centre, extent = centre_and_size(objects.xyxy)

    with torch.no_grad():
        guesses = decode(boxes[cell], cell_xy[:, None], grid)  # (G, B, 4)
        iou = paired_iou(guesses, objects.xyxy[:, None])
        apart = torch.cat(centre_and_size(guesses), dim=-1) - torch.cat([centre, extent], dim=-1)[:, None]
        box = torch.where(iou.amax(1) > 0, iou.argmax(1), apart.square().sum(-1).argmin(1))
        live_iou = iou.gather(1, box[:, None])[:, 0]
    responsible = boxes[cell, box]  # (G, 5)
    idle = torch.ones_like(boxes[..., 4], dtype=torch.bool)
    idle[cell, box] = False
    classes = cells[cell, 5 * boxes_per_cell :]
    one_hot = torch.zeros_like(classes).scatter(1, objects.class_id[:, None], 1.0)

    terms = {
        "xy": LAMBDA_COORD * (responsible[:, :2] - (centre * grid - cell_xy)).square().sum(),
        "wh": LAMBDA_COORD * (responsible[:, 2:4] - extent.sqrt()).square().sum(),
        "object": (responsible[:, 4] - live_iou).square().sum(),
        "no_object": LAMBDA_NO_OBJECT * (boxes[..., 4] * idle).square().sum(),
        "class": (classes - one_hot).square().sum(),
    }
    return {name: term / batch for name, term in terms.items()}


def _one_a_cell(objects: Truth, grid: int) -> tuple[Truth, Tensor, Tensor]:
    """The objects that are learnt, with the number and (column, row) of the cell that holds each one's centre.

    Of several in a cell, the smallest is kept: a rule that the network can learn, unlike the labels' order.
    """
    centre, extent = centre_and_size(objects.xyxy)
    cell_xy = (centre * grid).long().clamp(0, grid - 1)
    cell = (objects.picture * grid + cell_xy[:, 1]) * grid + cell_xy[:, 0]
    order = extent.prod(1).argsort(stable=True)
    order = order[cell[order].argsort(stable=True)]
    kept = order[cell[order].diff(prepend=cell.new_tensor([-1])) != 0]
    return objects.where(kept), cell[kept], cell_xy[kept]
