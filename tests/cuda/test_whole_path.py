"""The README's commands, from real pictures to boxes from the CUDA path, for both kinds of model."""

import json

import numpy as np
import pytest

from lookonce import Bundle, Detections
from lookonce.cuda.engines import list_engines
from lookonce_export.build import build
from tests.bundles import assert_same_boxes

pytestmark = pytest.mark.emulated  # a real engine rounds otherwise, and a barely trained model is all near ties


@pytest.mark.parametrize(("model", "layout"), [("nano", "columns"), ("yolov1-resnet18", "cells")])
def test_train_export_calibrate_build_and_run(cli, shared, tmp_path, model, layout):
    data, run, cells = shared / "data/bccd", tmp_path / "run", tmp_path / "cells"
    size = 96 if model == "nano" else 224
    briefly = "--epochs", 1, "--train-split", "val", "--val-split", "none", "--no-pretrained"
    cli("train", data, "--out", run, "--model", model, "--size", size, *briefly)
    cli("export", run, "--out", cells)
    report = json.loads(
        cli("calibrate", cells, data, "--max-drop", 50, "--pictures", 4, "--held-out", 4, "--json").stdout
    )
    assert report["int8_mac_share"] > 0.5

    bundle = Bundle.open(cells)
    for precision in bundle.precisions:
        build(bundle, precision)
    assert bundle.spec.output.layout == layout
    assert [engine.precision for engine in list_engines(bundle)] == ["fp32", "fp16", "int8"]

    def boxes(device, precision):
        options = "--device", device, "--precision", precision, "--score", 0.001, "--jsonl", "-"
        found = json.loads(cli("run", cells, data / "JPEGImages/BloodImage_00007.jpg", *options).stdout)["detections"]
        return Detections(*(np.array([each[key] for each in found]) for key in ("xyxy", "confidence", "class_id")))

    for precision in bundle.precisions:
        expected = boxes("cpu", precision)
        assert len(expected) > 5
        assert_same_boxes(boxes("cuda", precision), expected, pixels=0.1)
