"""Other tools' models give the CPU path's boxes on CUDA."""

import numpy as np
import pytest

from lookonce import Detector
from lookonce.pictures import read_picture
from lookonce_export.build import build
from lookonce_export.export import export
from tests.export.yolo_graphs import assert_finds_red, family_file


@pytest.mark.parametrize("family", ["yolov5", "end2end", "deepstream-yolox"])
def test_a_family_finds_its_box(tmp_path, family):
    bundle = export(family_file(tmp_path, family), tmp_path / "bundle")
    build(bundle, "fp16")
    assert_finds_red(bundle, "fp16", device="cuda")


def test_yolox_nano_gives_the_cpu_paths_boxes(shared, tmp_path):
    bundle = export(shared / "models/yolox_nano.onnx", tmp_path / "bundle")
    build(bundle, "fp32")
    frames = [read_picture(path) for path in sorted((shared / "data/coco").rglob("*.jpg"))[:6]]
    with Detector(bundle, "cpu", score=0.3) as cpu, Detector(bundle, "cuda", "fp32", score=0.2) as cuda:
        pairs = [(cpu(frame), cuda(frame)) for frame in frames]
    assert sum(len(expected) for expected, _ in pairs) > 10
    for expected, found in pairs:
        for box, score, class_id in zip(expected.xyxy, expected.confidence, expected.class_id, strict=True):
            twin = np.abs(found.xyxy - box).max(axis=1).argmin()
            np.testing.assert_allclose(found.xyxy[twin], box, atol=1)
            assert (found.class_id[twin], found.confidence[twin]) == (class_id, pytest.approx(score, abs=0.02))
        assert (found.confidence > 0.32).sum() <= len(expected)
