"""Bundles that earlier releases wrote must keep working. Never rewrite `format1/`: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lookonce import Bundle, Detector
from lookonce.cuda.engines import Engine, Target
from lookonce_export.package import run_graph

FORMAT_1 = Path(__file__).parent / "format1"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_format_1_bundle_finds_the_same_boxes(precision):
    frame = np.full((32, 64, 3), 114, np.uint8)
    frame[:16, 16:32] = (0, 0, 255)
    with Detector(FORMAT_1, device="cpu", precision=precision) as detector:
        found = detector(frame)
    assert detector.class_names == ("red", "green", "blue")
    np.testing.assert_allclose(found.xyxy, [(12, 0, 36, 20)], atol=0.01)
    np.testing.assert_allclose(found.confidence, [1], atol=0.02)
    assert found.class_id.tolist() == [0]


def test_a_format_1_probe_matches_its_graph():
    bundle = Bundle.open(FORMAT_1)
    source, output = bundle.read_probe()
    np.testing.assert_allclose(run_graph(bundle.read_graph("fp32"), source), output, atol=1e-5)


def test_inspect_shows_the_model_and_whether_each_engine_fits(tmp_path, cli):
    bundle = Bundle.open(shutil.copytree(FORMAT_1, tmp_path / "bundle"))
    elsewhere = Target("Another GPU (sm_87, 8 SMs)", "tensorrt 10.3.0")
    Engine("fp16", 1, elsewhere, bundle.graph_checksum("fp16"), "0" * 64, 1.0).save(bundle, b"plan")

    facts = json.loads(cli("inspect", bundle.path, "--json").stdout)
    assert (facts["input"]["height"], facts["output"]["layout"]) == (32, "columns")
    assert (facts["classes"], list(facts["precisions"])) == (["red", "green", "blue"], ["fp32", "fp16", "int8"])
    assert [(engine["precision"], engine["fits"]) for engine in facts["engines"]] == [("fp16", False)]
    text = cli("inspect", bundle.path).stdout
    for phrase in "32x32", "letterbox centred", "RGB, 0 to 1", "red, green, blue", "int8", "tensorrt 10.3.0", "no: ":
        assert phrase in text

    (bundle.path / "fp16.onnx").write_bytes(b"damaged")
    assert "fp16.onnx is corrupt" in cli("inspect", bundle.path, code=2).stderr
