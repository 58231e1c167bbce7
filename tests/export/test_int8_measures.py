"""Agreement, the bootstrap, and the rules that choose a graph and judge it."""

from pathlib import Path

import numpy as np
import pytest

from lookonce import Detections
from lookonce.spec import InputSpec, ModelSpec, OutputSpec
from lookonce_data import Sample, score_detections
from lookonce_export.int8.agreement import Pairs, agreement_drop, agreement_drops, find_reference, pair_up
from lookonce_export.int8.bootstrap import resample, resampled_map
from lookonce_export.int8.judge import Evidence, Loss
from lookonce_export.int8.search import Point, choose

NAMES = ("a", "b")
ROWS = ModelSpec(InputSpec(640, 640), OutputSpec("rows", 60, "xyxy"), NAMES)


def rows_output():
    """40 separate boxes with scores from 0.1 to 0.95, and 20 with none."""
    output = np.zeros((60, 6), np.float32)
    output[:, :2] = 60 * np.stack(np.divmod(np.arange(60), 10), axis=1)
    output[:, 2:4] = output[:, :2] + 50
    output[np.arange(40), 4 + np.arange(40) % 2] = np.linspace(0.1, 0.95, 40)
    return output


def drop_after(change, spec=ROWS, output=None):
    output = rows_output() if output is None else output
    changed = output.copy()
    change(changed)
    return agreement_drop(pair_up(spec, find_reference(spec, output), changed, 0))


def test_agreement_counts_moved_boxes_worse_ranking_new_boxes_and_lost_ones():
    def shift(pixels):
        return drop_after(lambda output: np.add(output[:, :4], pixels, out=output[:, :4]))

    assert drop_after(lambda output: None) == 0
    assert 0 < shift(0.2) < 0.3 and shift(0.4) == pytest.approx(4 * shift(0.2), rel=0.1)
    assert drop_after(lambda output: np.copyto(output[:40, 4], output[38::-2, 4].repeat(2) * (output[:40, 4] > 0))) > 3
    assert drop_after(lambda output: output[50:, 4].fill(0.99)) > 5
    assert drop_after(lambda output: output.fill(np.nan)) == drop_after(lambda output: output[:, 4:].fill(0)) > 30


def test_agreement_follows_an_end_to_end_head_that_reorders_its_rows():
    spec = ModelSpec(InputSpec(640, 640), OutputSpec("labelled", 60, "xyxy", nms=False), NAMES)
    output = rows_output()
    output[:, 4], output[:, 5] = output[:, 4:].max(axis=1), output[:, 4:].argmax(axis=1)
    assert drop_after(np.random.default_rng(0).shuffle, spec, output) == 0
    assert drop_after(lambda changed: changed[:, 5].fill(0), spec, output) > 10


@pytest.mark.parametrize("nms", [True, False])
@pytest.mark.parametrize("layout", ["rows", "columns", "labelled"])
def test_a_graph_agrees_with_itself_however_many_boxes_overlap(layout, nms):
    spec = ModelSpec(InputSpec(640, 640), OutputSpec(layout, 300, "xyxy", nms=nms), NAMES)
    output = np.tile(rows_output(), (5, 1))
    output[:, :4] += np.random.default_rng(0).normal(0, 1, (300, 4))
    if layout == "labelled":
        output[:, 4], output[:, 5] = output[:, 4:].max(axis=1), output[:, 4:].argmax(axis=1)
    assert drop_after(lambda same: None, spec, output.T if layout == "columns" else output) == 0


def test_counting_a_picture_twice_is_having_it_twice():
    output, noise = rows_output(), np.random.default_rng(0).uniform(0.99, 1.01, (2, 60, 6))
    one, two = (pair_up(ROWS, find_reference(ROWS, output), output * noise[n], n) for n in (0, 1))
    (counted,) = agreement_drops(Pairs.join([one, two]), np.array([[2, 1]]))
    assert counted == pytest.approx(agreement_drop(Pairs.join([one, one, two])), rel=0.02)


def test_resampled_map_is_the_evaluators_on_the_resampled_pictures():
    random, samples, found = np.random.default_rng(0), [], []
    for _ in range(12):
        corner = random.uniform(0, 400, (6, 2))
        xyxy = np.hstack([corner, corner + random.uniform(20, 120, (6, 2))]).astype(np.float32)
        class_id = random.integers(0, 2, 6)
        samples.append(Sample(Path("x"), 640, 640, xyxy, class_id, random.random(6) < 0.1, random.random(6) < 0.1))
        guesses = (np.tile(xyxy, (2, 1)) + random.normal(0, 3, (12, 4))).astype(np.float32)
        found.append(Detections(guesses, np.sort(random.random(12, np.float32))[::-1], np.tile(class_id, 2)))
    repeats = np.vstack([np.ones(12, np.float32), resample(range(12))[:4]])
    for row, value in zip(repeats, resampled_map(samples, found, NAMES, repeats), strict=True):
        drawn = np.arange(12).repeat(row.astype(int))
        expected = score_detections([samples[i] for i in drawn], [found[i] for i in drawn], NAMES).map50_95
        assert value == pytest.approx(expected, abs=1e-6)


def test_a_stretch_is_drawn_whole():
    repeats = resample("aabbbc")
    assert (repeats[:, 0] == repeats[:, 1]).all() and (repeats[:, [0, 2, 5]].sum(axis=1) == 3).all()


@pytest.mark.parametrize(
    ("budget", "share"), [(200, 1), (100, 0.99), (4, 0.98), (1.5, 0.92), (0.7, 0.92), (0.3, 0.7), (0.01, 0.5)]
)
def test_the_search_takes_the_most_int8_with_a_margin_where_that_is_cheap(budget, share):
    curve = [Point((), *point) for point in ((1, 20), (0.99, 3), (0.98, 1), (0.92, 0.6), (0.7, 0.3), (0.5, 0.1))]
    assert curve[choose(curve, budget)].int8_mac_share == share


@pytest.mark.parametrize(
    ("labelled", "agreement", "unlabelled", "verdict"),
    [
        (None, 0.9, None, True),
        (None, 1.1, None, False),
        ((0.5, -0.5, 1.5), 0.5, None, True),
        ((0.5, -0.5, 1.5), 0.5, 1.2, False),  # the camera's own pictures fare worse than the dataset's
        ((0.5, -2, 3), 5, None, False),  # lucky labels
        ((0.5, 0.2, 0.8), 5, None, True),  # enough labels to prove it
        ((1.3, -0.2, 2.5), 0.5, None, None),
        ((1.3, -0.2, 2.5), 1.5, None, False),
        ((2, 1.2, 2.5), 0.5, None, False),
    ],
)
def test_the_verdict_on_a_budget_of_one_point(labelled, agreement, unlabelled, verdict):
    def loss(measure, drop, *bounds):
        return Loss(measure, drop, bounds or (drop, drop), 100, 500, True)

    losses = loss("agreement", agreement), labelled and loss("map50_95", *labelled)
    evidence = Evidence([], [], [], None, *losses, unlabelled and loss("agreement", unlabelled), None, {}, {})
    assert evidence.within(1) is verdict
