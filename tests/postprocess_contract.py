"""What decode and NMS must do. The CPU path's tests and the kernels' tests both run all of it.

Each supplies a `post(spec, output, frame=(height, width), **settings)` fixture.
"""

import math

import numpy as np
import pytest

from benchmarks.scenes import YOLOV1, scene, spec_of
from lookonce.selection import MAX_CANDIDATES
from lookonce.spec import OutputSpec

SIDE = 640


def labelled(boxes, scores, labels=0, classes=1, nms=True):
    rows = np.zeros((len(boxes), 6), np.float32)
    rows[:, :4], rows[:, 4], rows[:, 5] = boxes, scores, labels
    return spec_of(OutputSpec("labelled", len(rows), "xyxy", nms=nms), classes), rows


def naive_nms(rows, score, iou, agnostic, limit):
    """Row numbers, by the textbook's loop."""
    waiting = sorted(np.flatnonzero(rows[:, 4] > np.float32(score)), key=lambda i: (-rows[i, 4], i))
    waiting, kept = np.array(waiting[:MAX_CANDIDATES], int), []
    area = (rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1])
    while len(waiting) and len(kept) < limit:
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        sides = np.minimum(rows[best, 2:4], rows[rest, 2:4]) - np.maximum(rows[best, :2], rows[rest, :2])
        shared = sides.clip(min=0).prod(axis=1)
        close = shared / (area[best] + area[rest] - shared) > np.float32(iou)
        waiting = rest[~(close & (agnostic | (rows[rest, 5] == rows[best, 5])))]
    return np.array(kept, int)


def random_boxes(rng, count):
    corner = rng.uniform(0, 540, (count, 2))
    return np.hstack([corner, corner + rng.uniform(5, 100, (count, 2))])


def assert_rows(found, rows):
    np.testing.assert_array_equal(found.confidence, rows[:, 4])
    np.testing.assert_array_equal(found.class_id, rows[:, 5])
    np.testing.assert_array_equal(found.xyxy, rows[:, :4])


class PostprocessContract:
    def test_no_candidates(self, post):
        found = post(*labelled([[0, 0, 9, 9]], 0.1))
        assert (found.xyxy.shape, found.xyxy.dtype, found.confidence.dtype) == ((0, 4), np.float32, np.float32)

    def test_a_score_must_be_above_the_threshold(self, post):
        spec, rows = labelled([[0, 0, 9, 9], [20, 20, 30, 30]], [0.25, np.nextafter(np.float32(0.25), np.float32(1))])
        assert_rows(post(spec, rows, score=0.25), rows[1:])

    @pytest.mark.parametrize("count", [2, 33, 1025, 5000])
    def test_identical_boxes_leave_one(self, post, count):
        spec, rows = labelled([[10, 10, 50, 50]] * count, 0.9)
        assert_rows(post(spec, rows), rows[:1])

    def test_ties_go_to_the_earlier_box(self, post):
        spec, rows = labelled([[i, 0, i + 100, 100] for i in range(5)], 0.5)
        assert_rows(post(spec, rows), rows[:1])

    @pytest.mark.parametrize("count", [3, 32, 1200])
    def test_a_suppressed_box_does_not_suppress(self, post, count):
        boxes = [[i / 2, 0, i / 2 + 2, 10] for i in range(count)]  # IoU 0.6 with a neighbour, 0.33 with the next
        spec, rows = labelled(boxes, np.linspace(0.9, 0.3, count))
        assert_rows(post(spec, rows, max_detections=1000), rows[::2])

    def test_iou_exactly_at_the_limit_is_kept(self, post):
        spec, rows = labelled([[0, 0, 20, 10], [0, 0, 10, 10]], [0.9, 0.8])
        assert len(post(spec, rows, iou=0.5)) == 2
        assert len(post(spec, rows, iou=float(np.nextafter(np.float32(0.5), np.float32(0))))) == 1

    @pytest.mark.parametrize(
        ("count", "classes"), [(1, 1), (31, 2), (200, 3), (1024, 1), (1025, 1000), (6000, 80), (100_000, 5)]
    )
    @pytest.mark.parametrize("seed", range(2))
    def test_random_boxes_match_the_naive_loop(self, post, count, classes, seed):
        rng = np.random.default_rng([seed, count])
        scores = rng.uniform(0.01, 1, count).round(2 if seed else 7)  # the second seed is full of ties
        spec, rows = labelled(random_boxes(rng, count), scores, rng.integers(0, classes, count), classes)
        iou, agnostic, limit = rng.uniform(0.2, 0.7), bool(seed), int(rng.integers(200, 1500))
        found = post(spec, rows, score=0, iou=iou, agnostic=agnostic, max_detections=limit)
        assert_rows(found, rows[naive_nms(rows, 0, iou, agnostic, limit)])

    @pytest.mark.parametrize(("count", "classes"), [(500, 1), (3000, 20), (3000, 1000)])
    def test_random_boxes_match_torchvision(self, post, count, classes):
        import torch
        from torchvision.ops import nms

        rng = np.random.default_rng(count + classes)
        scores = (rng.permutation(count) + 1) / count
        spec, rows = labelled(random_boxes(rng, count), scores, rng.integers(0, classes, count), classes)
        kept = []
        for label in np.unique(rows[:, 5]):
            members = np.flatnonzero(rows[:, 5] == label)
            kept += list(members[nms(torch.tensor(rows[members, :4]), torch.tensor(rows[members, 4]), 0.5).numpy()])
        expected = rows[sorted(kept, key=lambda row: -rows[row, 4])]
        assert_rows(post(spec, rows, score=0, iou=0.5, max_detections=count), expected)

    def test_overflow_keeps_the_highest_scores(self, post):
        # Copies of one box fill the cap but for one place; of two lone boxes below them, only the better fits.
        boxes = [[100, 100, 110, 110], [200, 200, 210, 210]] + [[0, 0, 50, 50]] * (MAX_CANDIDATES - 1)
        spec, rows = labelled(boxes, [0.3, 0.4, *np.linspace(0.5, 0.9, MAX_CANDIDATES - 1)])
        assert_rows(post(spec, rows), rows[[-1, 1]])

    @pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
    @pytest.mark.parametrize(
        "head",
        [
            OutputSpec("rows", 1),
            OutputSpec("columns", 1, objectness=True),
            OutputSpec("labelled", 1, "xyxy"),
            OutputSpec("rows", 1, "stride_exp", objectness=True, strides=(SIDE,)),
            OutputSpec("cells", 1, "cell_sqrt", objectness=True, grid=1),
        ],
        ids=lambda head: f"{head.layout}-{head.box}",
    )
    def test_no_box_comes_from_a_value_that_is_not_finite(self, post, head, bad):
        spec = spec_of(head, 1)
        clean = np.full(spec.output_shape, 0.9, np.float32)
        assert len(post(spec, clean)) == 1
        for index in range(clean.size):
            broken = clean.copy()
            broken.flat[index] = bad
            assert len(post(spec, broken)) == len(post(spec, broken, multi_label=True)) == 0

    def test_labels_outside_the_classes_yield_nothing(self, post):
        assert len(post(*labelled([[0, 0, 9, 9]] * 3, 0.9, [-1, 2, 1e20], classes=2))) == 0

    def test_an_end_to_end_head_is_only_thresholded(self, post):
        spec, rows = labelled([[0, 0, 9, 9]] * 3, [0.5, 0.1, 0.7], nms=False)
        assert_rows(post(spec, rows), rows[[2, 0]])

    def test_class_settings(self, post):
        spec = spec_of(OutputSpec("rows", 2), 3)
        rows = np.array([[50, 50, 20, 20, 0.9, 0.6, 0.1], [51, 50, 20, 20, 0.1, 0.2, 0.5]], np.float32)

        def classes(**settings):
            return post(spec, rows, **settings).class_id.tolist()

        assert classes() == [0, 2]
        assert classes(multi_label=True) == [0, 1, 2]
        assert classes(agnostic=True) == [0]
        assert classes(classes=["2"], agnostic=True) == [2]
        assert classes(classes=[1]) == []  # it is no box's best class
        assert classes(classes=[1], multi_label=True) == [1]
        assert classes(class_scores={0: 0.95}) == [2]
        assert classes(score=0.7, class_scores={2: 0.4}, multi_label=True) == [0, 2]
        assert classes(classes=[]) == []
        assert classes(max_detections=1) == [0]

    def test_boxes_come_back_in_the_frames_pixels_and_clipped(self, post):
        spec, rows = labelled([[10, 150, 20, 160], [600, 139.6, 700, 600]], [0.9, 0.8])
        found = post(spec, rows, frame=(1080, 1920))
        np.testing.assert_array_equal(found.xyxy, [[30, 30, 60, 60], [1800, 0, 1920, 1080]])

    def test_yolox_boxes(self, post):
        spec = spec_of(OutputSpec("rows", 4 * 8 + 2 * 4, "stride_exp", True, (8, 16)), 1, (32, 64))
        rows = np.zeros(spec.output_shape, np.float32)
        rows[32 + 5] = 0.5, -0.25, math.log(2), 0, 0.5, 0.75  # stride 16, row 1, column 1
        found = post(spec, rows, frame=(32, 64))
        np.testing.assert_allclose(found.xyxy, [[8, 4, 40, 20]], atol=1e-4)
        assert found.confidence.tolist() == [0.375]

    def test_yolov1_cells(self, post):
        cells = np.zeros((7, 7, 30), np.float32)
        cells[2, 4, 5:10], cells[2, 4, 10 + 7] = (0.5, 0.25, 0.5, 0.25, 1.5), 0.75
        cells[0, 0, 4], cells[0, 0, 10] = -0.9, -0.9
        found = post(YOLOV1, cells, frame=(448, 448), multi_label=True)
        np.testing.assert_array_equal(found.xyxy, [[288 - 56, 144 - 14, 288 + 56, 144 + 14]])
        assert (found.confidence.tolist(), found.class_id.tolist()) == ([0.75], [7])

    @pytest.mark.parametrize("multi_label", [False, True])
    def test_class_scores_match_the_naive_loop(self, post, multi_label):
        spec = spec_of(OutputSpec("columns", 700, "xyxy"), 23)
        output = scene(spec, "crowded")
        output[:4] = output[:4].clip(0, SIDE)
        scores = output[4:].T
        box, label = np.nonzero(scores > 0 if multi_label else scores == scores.max(axis=1, keepdims=True))
        rows = np.column_stack([output[:4].T[box], scores[box, label], label]).astype(np.float32)
        found = post(spec, output, score=0.001, multi_label=multi_label, max_detections=2000)
        assert_rows(found, rows[naive_nms(rows, 0.001, 0.5, False, 2000)])
