"""The parts of gpu_check that need no GPU."""

import numpy as np
import onnx
import pytest

from benchmarks.gpu_check import LIMITS_S
from benchmarks.gpu_targets import judge
from benchmarks.nano import nano_graph
from benchmarks.scenes import COCO_NANO, scene
from benchmarks.torch_standin import tensorrt as standin
from lookonce.cpu import open_session
from lookonce.cuda import trt
from lookonce_export.plan import build_plan
from tests.bundles import colour_graph


def test_its_steps_fit_in_eight_minutes():
    assert sum(LIMITS_S.values()) < 8 * 60


def test_a_target_is_met_missed_or_unmeasured():
    usual = {"case": "8400x80 sparse", "score": 0.25, "batch": 1, "gpu": {"median_us": 21}, "call": {"median_us": 30}}
    lines = judge([{**usual, "batch": 8, "gpu": {"median_us": 1}}, {**usual, "ultralytics": {"median_us": 600}}], [])
    assert [(line["measured"], line["met"]) for line in lines[:3]] == [(21, False), (20, True), (None, None)]


@pytest.mark.parametrize("name", ["colours", "nano", "yolo11n_bccd", "yolox_nano"])
def test_pytorch_runs_a_graph_as_onnx_runtime_does(name, request):
    import torch

    from benchmarks.torch_graph import TorchGraph

    if name.startswith("yolo"):
        from lookonce_export.export import export

        source, out = request.getfixturevalue("shared") / f"models/{name}.onnx", request.getfixturevalue("tmp_path")
        model = onnx.load_from_string(export(source, out / "bundle").read_graph("fp32"))
    else:
        model = colour_graph(64, 1) if name == "colours" else nano_graph(scene(COCO_NANO, "sparse"), half=False)
    session = open_session(model.SerializeToString())
    images = np.random.default_rng(0).random(session.get_inputs()[0].shape, np.float32)
    (expected,) = session.run(None, {session.get_inputs()[0].name: images})
    np.testing.assert_allclose(TorchGraph(model, "cpu")(torch.from_numpy(images)), expected, atol=0.01, rtol=1e-3)


def test_the_stand_in_builds_through_the_products_own_code(monkeypatch, tmp_path):
    monkeypatch.setattr(trt, "module", lambda: standin)
    monkeypatch.setattr(trt, "logger", trt.logger.__wrapped__)
    graph = colour_graph(64).SerializeToString()
    assert build_plan(graph, 3, timing_cache=tmp_path / "cache") == b"\3\0\0\0" + graph
