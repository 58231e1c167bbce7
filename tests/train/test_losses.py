import numpy as np
import pytest
import torch

from lookonce.postprocess import decode_boxes
from lookonce.spec import InputSpec, ModelSpec, OutputSpec
from lookonce_train.losses import grids, yolov1
from lookonce_train.losses.boxes import IGNORED, Truth

CPU = torch.device("cpu")


def truth_of(*rows):
    """Rows of picture, x1, y1, x2, y2, class."""
    table = torch.tensor(rows, dtype=torch.float64).reshape(-1, 6)
    return Truth(table[:, 0].long(), table[:, 1:5], table[:, 5].long())


def iou(a, b):
    """Of two (centre x, centre y, width, height)."""
    sides = [
        min(a[i] + a[i + 2] / 2, b[i] + b[i + 2] / 2) - max(a[i] - a[i + 2] / 2, b[i] - b[i + 2] / 2) for i in (0, 1)
    ]
    shared = max(sides[0], 0) * max(sides[1], 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def loop_over_cells(output, truth, height, width, boxes):
    batch, grid = output.shape[:2]
    terms = dict.fromkeys(["xy", "wh", "object", "no_object", "class"], 0)
    for picture, row, column in np.ndindex(batch, grid, grid):
        cell, here, responsible = output[picture, row, column], [], None
        for owner, (x1, y1, x2, y2), label in zip(*(part.tolist() for part in truth), strict=True):
            box = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
            if (owner, int(box[1] * grid), int(box[0] * grid)) == (picture, row, column):
                here.append((box[2] * box[3], box, label))
        if here:
            _, box, label = min(here)
            raw = [cell[5 * index : 5 * index + 4].tolist() for index in range(boxes)]
            guesses = [((column + x) / grid, (row + y) / grid, w * w, h * h) for x, y, w, h in raw]
            ious = [iou(guess, box) for guess in guesses]
            distances = [np.linalg.norm(np.subtract(guess, box)) for guess in guesses]
            responsible = np.argmax(ious) if max(ious) > 0 else np.argmin(distances)
            x, y, w, h, confidence = cell[5 * responsible : 5 * responsible + 5]
            terms["xy"] += 5 * ((x - (box[0] * grid - column)) ** 2 + (y - (box[1] * grid - row)) ** 2)
            terms["wh"] += 5 * ((w - box[2] ** 0.5) ** 2 + (h - box[3] ** 0.5) ** 2)
            terms["object"] += (confidence - ious[responsible]) ** 2
            terms["class"] += sum((p - (index == label) * 1.0) ** 2 for index, p in enumerate(cell[5 * boxes :]))
        terms["no_object"] += sum(0.5 * cell[5 * index + 4] ** 2 for index in range(boxes) if index != responsible)
    return {name: term / batch for name, term in terms.items()}


@pytest.mark.parametrize(("grid", "boxes", "spread"), [(7, 2, 0.4), (3, 3, 0.4), (4, 1, 0.4), (5, 2, 3.0)])
def test_yolov1_loss_and_gradient_match_a_loop_over_cells(grid, boxes, spread):
    random = np.random.default_rng(grid)
    corners = np.sort(random.uniform(0, (320, 224), (30, 2, 2)), axis=1).reshape(-1, 4)
    truth = truth_of(*([random.integers(2), *box, random.integers(4)] for box in corners))  # the third has none
    output = torch.tensor(random.normal(0.4, spread, (3, grid, grid, 5 * boxes + 4)), requires_grad=True)

    terms, expected = (
        yolov1.yolov1_loss(output, truth, (224, 320), boxes),
        loop_over_cells(output, truth, 224, 320, boxes),
    )

    torch.testing.assert_close(terms, expected)
    torch.testing.assert_close(*(torch.autograd.grad(sum(each.values()), output) for each in (terms, expected)))


def test_yolov1_loss_of_a_case_worked_out_on_paper():
    # A 25×25 object centred in the top left of 2×2 cells. The second box is 16×16 with the same centre but for 1 px.
    output = torch.zeros(1, 2, 2, 12, dtype=torch.float64)
    output[0, 0, 0] = torch.tensor(
        [0.5, 0.5, 0.1, 0.1, 0.6, 0.52, 0.5, 0.4, 0.4, 0.9096, 0.2, 0.7], dtype=torch.float64
    )
    output[0, 1, 1, 4] = 0.2
    output.requires_grad_()

    terms = yolov1.yolov1_loss(output, truth_of([0, 12.5, 12.5, 37.5, 37.5, 1]), (100, 100), 2)

    by_hand = {
        "xy": 5 * 0.02**2,
        "wh": 5 * 2 * 0.1**2,
        "object": 0.5**2,  # the IoU is 16² / 25² = 0.4096
        "no_object": 0.5 * (0.6**2 + 0.2**2),  # the sibling too
        "class": 0.2**2 + 0.3**2,
    }
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(by_hand)
    (gradient,) = torch.autograd.grad(sum(terms.values()), output)
    assert gradient[0, 0, 0].tolist() == pytest.approx([0, 0, 0, 0, 0.6, 0.2, 0, -1, -1, 1, 0.4, -0.6])


def test_with_no_overlap_the_nearest_box_is_responsible():
    output = torch.tensor([[[[0.9, 0.9, 0.1, 0.1, 0, 0.3, 0.1, 0.2, 0.2, 0, 1]]]], dtype=torch.float64)
    terms = yolov1.yolov1_loss(output, truth_of([0, 8, 8, 12, 12, 0]), (100, 100), 2)
    assert (terms["xy"].item(), terms["wh"].item()) == pytest.approx((5 * 0.2**2, 0))


def test_difficult_objects_are_left_out_of_yolov1s_loss():
    terms = yolov1.yolov1_loss(torch.ones(1, 2, 2, 11), truth_of([0, 8, 8, 12, 12, IGNORED]), (100, 100), 2)
    assert [term.item() for term in terms.values()] == [0, 0, 0, 0.5 * 8, 0]


def test_both_losses_decode_as_the_runtime_does():
    raw, box_id = torch.randn(126, 4), torch.arange(126)
    spec = ModelSpec(InputSpec(64, 96), OutputSpec("columns", 126, "stride_exp", strides=(8, 16, 32)), ("a",))
    decoded = grids.decode(raw, box_id, grids.cells_of((64, 96), CPU))
    np.testing.assert_allclose(decoded, decode_boxes(spec, raw.numpy(), box_id.numpy()), atol=1e-3)

    raw, box_id = raw[:98], box_id[:98]
    spec = ModelSpec(InputSpec(64, 96), OutputSpec("cells", 98, "cell_sqrt", objectness=True, grid=7), ("a",))
    cell_xy = torch.stack([box_id // 2 % 7, box_id // 2 // 7], dim=1)
    decoded = yolov1.decode(raw, cell_xy, 7) * torch.tensor([96, 64, 96, 64])
    np.testing.assert_allclose(decoded, decode_boxes(spec, raw.numpy(), box_id.numpy()), atol=1e-3)


def untrained_output():
    boxes = torch.tensor([0.5, 0.5, 1.0, 1.0])[None, :, None].repeat(2, 1, 126)
    return boxes.requires_grad_(), torch.full((2, 3, 126), -2.0, requires_grad=True)


def test_every_object_gets_several_cells_of_its_own_however_small_or_crowded():
    truth = truth_of([0, 0, 0, 3, 3, 0], [0, 40, 20, 56, 36, 1], [0, 47, 24, 62, 41, 1], [1, 0, 0, 96, 64, 2])
    truth = truth._replace(xyxy=truth.xyxy.float())
    owner, cell, target = grids.assign(*untrained_output(), truth, grids.cells_of((64, 96), CPU))
    assert owner.bincount().tolist()[0] >= 1
    assert min(owner.bincount().tolist()[1:]) >= 2
    assert len(set(zip(truth.picture[owner].tolist(), cell.tolist(), strict=True))) == len(cell)
    assert 0 < target.min() <= target.max() <= 1


def test_an_ignored_region_teaches_nothing_and_an_empty_picture_teaches_background():
    boxes, logits = untrained_output()
    truth = truth_of([0, 0, 0, 96, 64, IGNORED])
    sum(grids.grids_loss(boxes, logits, truth._replace(xyxy=truth.xyxy.float()), (64, 96)).values()).backward()
    assert not logits.grad[0].any()
    assert (logits.grad[1] > 0).all()
    assert not boxes.grad.any()
