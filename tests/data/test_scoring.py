"""COCO's and VOC's figures, against known answers, pycocotools and cases worked by hand."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lookonce import Detections, LookonceError
from lookonce_data import ClassMismatchError, Sample, match_classes, open_dataset, score_detections
from lookonce_data.confusion import BACKGROUND, count_confusion
from lookonce_data.voc_scores import score_voc
from tests.data.made_up import picture, write

A, B, C, FAR = (0, 0, 20, 20), (30, 30, 50, 50), (60, 0, 80, 20), (200, 200, 220, 220)


def truth(xyxy, class_id=0, difficult=False, crowd=False):
    columns = (np.broadcast_to(column, len(xyxy)) for column in (class_id, np.bool_(difficult), np.bool_(crowd)))
    return Sample(Path("a.jpg"), 300, 300, np.array(xyxy, np.float32).reshape(-1, 4), *columns)


def found(xyxy, confidence, class_id=0):
    boxes = np.array(xyxy, np.float32).reshape(-1, 4)
    return Detections(boxes, np.array(confidence, np.float32), np.broadcast_to(class_id, len(boxes)).astype(np.int64))


def corners(xywh):
    xywh = np.array(xywh, float).reshape(-1, 4)
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def test_cocos_known_answer(shared, tmp_path):
    stored = json.loads((shared / "data/metrics/coco/truth.json").read_text())
    # The answers come without their pictures, so stand-ins of the right sizes go through the reader.
    sizes = {image["file_name"]: (image["width"], image["height"]) for image in stored["images"]}
    stand_ins = {size: picture(size=size, mode="L") for size in set(sizes.values())}
    write(tmp_path, {"truth.json": stored, **{name: stand_ins[size] for name, size in sizes.items()}})
    dataset = open_dataset(tmp_path)
    rows = json.loads((shared / "data/metrics/coco/detections.json").read_text())["annotations"]
    samples, detections = sorted(dataset.split("all"), key=lambda sample: sample.image_id), []
    for sample in samples:
        own = [row for row in rows if row["image_id"] == sample.image_id]
        class_id = [dataset.category_ids.index(row["category_id"]) for row in own]
        detections.append(found(corners([row["bbox"] for row in own]), [row["score"] for row in own], class_id))
    scores = score_detections(samples, detections, dataset.class_names)
    assert (scores.map50_95, scores.map50, scores.map75) == pytest.approx((0.503647, 0.696973, 0.571667), abs=1e-6)


def test_vocs_known_answer(shared):
    def rows(folder):
        files = sorted((shared / "data/metrics/voc" / folder).glob("*.txt"))
        return [np.array([line.split()[1:] for line in file.read_text().splitlines() if line], float) for file in files]

    samples = [truth(corners(boxes)) for boxes in rows("groundtruths")]
    scores = score_voc(samples, [found(corners(row[:, 1:]), row[:, 0]) for row in rows("detections")], 1, iou=0.3)
    assert (scores.map_all_points, scores.map_11_points) == pytest.approx((0.2457, 0.2684), abs=5e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("pictures_a_batch", [1, 7, 500])
def test_crowds_sizes_and_ties_agree_with_pycocotools(monkeypatch, pictures_a_batch):
    monkeypatch.setattr("lookonce_data.scores._PICTURES_A_BATCH", pictures_a_batch)
    rng = np.random.default_rng(0)
    samples, detections, annotations, results = [], [], [], []
    for image_id in range(40):
        xywh = rng.integers(4, 140, (rng.integers(0, 9), 4))
        class_id, crowd = rng.integers(0, 3, len(xywh)), rng.random(len(xywh)) < 0.2
        samples.append(truth(corners(xywh), class_id, crowd=crowd))
        for box, category, is_crowd in zip(xywh.tolist(), class_id.tolist(), crowd.tolist(), strict=True):
            record = {"image_id": image_id, "category_id": category, "bbox": box, "area": box[2] * box[3]}
            annotations.append({"id": len(annotations) + 1, "iscrowd": is_crowd, **record})
        guesses = np.tile(xywh, (3, 1)) + rng.integers(-3, 9, (3 * len(xywh), 4))
        guessed = np.where(rng.random(len(guesses)) < 0.8, np.tile(class_id, 3), rng.integers(0, 4, len(guesses)))
        detections.append(found(corners(guesses), rng.random(len(guesses)).round(1), guessed))
        results += zip([image_id] * len(guesses), *guesses.T, detections[-1].confidence, guessed, strict=True)
    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(40)],
        "categories": [{"id": index} for index in range(4)],
        "annotations": annotations,
    }
    reference.createIndex()
    evaluator = COCOeval(reference, reference.loadRes(np.array(results, float)), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()

    scores = score_detections(samples, detections, list("abcd"))
    ours = [scores.map50_95, scores.map50, scores.map75, *scores.by_size.values(), scores.recall50_95]
    assert ours == pytest.approx([*evaluator.stats[:6], evaluator.stats[8]], abs=1e-9)
    assert list(scores.per_class) == list("abc")
    assert scores.per_class["b"].map50_95 == pytest.approx(evaluator.eval["precision"][:, :, 1, 0, 2].mean())


@pytest.mark.parametrize("flag", ["difficult", "crowd"])
def test_difficult_objects_and_crowds_are_neither_hits_nor_misses(flag):
    samples = [truth([A, B, C], **{flag: [False, True, True]})]
    for detections, expected in (found([B, A], [0.9, 0.8]), 1), (found([FAR, A], [0.9, 0.8]), 0.5):
        assert score_detections(samples, [detections], ["a"]).map50 == pytest.approx(expected)
        assert score_voc(samples, [detections], 1).map_all_points == pytest.approx(expected)
    assert count_confusion(samples, [found([B, A], [0.9, 0.8])], 0.1) == {(0, 0): 1}


def test_a_detection_inside_a_crowd_is_excused():
    samples = [truth([FAR, (0, 0, 100, 100)], crowd=[False, True])]
    assert score_voc(samples, [found([A, B, FAR], [0.9, 0.8, 0.7])], 1).map_11_points == 1


def test_finding_nothing_scores_zero_but_no_truth_is_an_error():
    assert score_detections([truth([A])], [found([], [])], ["a"]).map50_95 == 0
    voc = score_voc([truth([A])], [found([], [])], 1)
    assert (voc.map_11_points, voc.map_all_points, voc.best_f1) == (0, 0, None)
    with pytest.raises(LookonceError, match="has a box to score"):
        score_detections([truth([])], [found([A], [0.9])], ["a"])


def test_the_best_f1_is_one_that_a_threshold_gives():
    detections = found([A, B, FAR, FAR, FAR, FAR], [0.9, 0.6, 0.6, 0.3, 0.2, 0.1])
    voc = score_voc([truth([A, B])], [detections], 1)
    assert (voc.best_f1.score, voc.best_f1.f1) == pytest.approx((0.45, 0.8))
    assert voc.pooled.at(voc.best_f1.score) == pytest.approx((2 / 3, 1))


def test_confusion():
    detections = found([A, A, B, FAR, C], [0.9, 0.8, 0.7, 0.6, 0.1], [1, 0, 0, 1, 1])
    counts = count_confusion([truth([A, B, C], [0, 1, 1])], [detections], score=0.5)
    assert counts == {(0, 0): 1, (1, 0): 1, (1, BACKGROUND): 1, (BACKGROUND, 1): 2}


def test_classes_are_matched_by_name():
    samples, ours = [truth([A, B], [0, 1])], ["Traffic_light", "tvmonitor", "unused"]
    theirs = ["tv", "bus", "traffic light"]
    with pytest.raises(ClassMismatchError, match=r"lacks: tvmonitor\.\n.*are: tv, bus\.\n.*--map"):
        match_classes(samples, ours, theirs)
    assert match_classes(samples, ours, theirs, {"tvmonitor": "tv"}).tolist() == [2, 0, -1]
    assert match_classes(samples, ours, theirs, {"tvmonitor": "1"}).tolist() == [2, 1, -1]
    assert samples[0].with_classes(match_classes(samples, ours, theirs, {"tvmonitor": None})).class_id.tolist() == [2]
    for wrong, cause in ({"tvmonitor": "telly"}, "model has no class"), ({"telly": "tv"}, "dataset has no class"):
        with pytest.raises(LookonceError, match=cause):
            match_classes(samples, ours, theirs, wrong)
