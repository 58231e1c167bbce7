"""`lookonce export` on real files and on a run."""

import json
import subprocess
import sys

import numpy as np
import pytest

from lookonce import Detector, LookonceError
from lookonce_data import EVAL_SETTINGS, evaluate, open_dataset
from lookonce_export.export import export
from lookonce_export.package import run_graph
from tests.export.yolo_graphs import family_file

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from lookonce_cli.main import main; main()"


def export_without_torch(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, "export", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_an_onnx_file_needs_no_torch(tmp_path):
    (tmp_path / "data.yaml").write_text("names: [rot, '[bold]grün', no]\n", encoding="utf-8")
    options = "--out", tmp_path / "bundle", "--classes", tmp_path / "data.yaml", "--size", "64x128", "--json"
    done = export_without_torch(family_file(tmp_path, "yolox", size=None), *options)
    facts = json.loads(done.stdout)
    assert facts["classes"] == ["rot", "[bold]grün", "no"]
    assert (facts["input"]["height"], facts["input"]["width"], facts["origin"]["family"]) == (64, 128, "yolox")


def test_a_run_without_torch_names_the_extra(tmp_path):
    (tmp_path / "model.safetensors").touch()
    done = export_without_torch(tmp_path, "--out", tmp_path / "bundle")
    assert done.returncode == 2
    assert "[train]" in done.stderr


@pytest.mark.parametrize(
    ("model", "classes", "data", "split", "points"),
    [
        ("yolox_nano.onnx", "coco_classes.txt", "coco", "val2017", (30.7, 47.0)),
        ("yolo11n_bccd.onnx", None, "bccd", "test", (59.5, 88.9)),
    ],
)
def test_a_real_model_scores_as_an_independent_decoder_does(shared, tmp_path, model, classes, data, split, points):
    models = shared / "models"
    bundle = export(models / model, tmp_path / "bundle", classes=classes and models / classes)
    assert bundle.precisions == ("fp32", "fp16")
    with Detector(bundle, device="cpu", **EVAL_SETTINGS) as detector:
        scores = evaluate(detector, open_dataset(shared / "data" / data), split).scores
    assert (scores.map50_95 * 100, scores.map50 * 100) == pytest.approx(points, abs=0.3)


def test_a_run_gives_pytorchs_output_at_another_size(tmp_path):
    torch = pytest.importorskip("torch")
    from lookonce_train import build_model, load_network
    from lookonce_train.checkpoint import MODEL, Identity, write_checkpoint
    from lookonce_train.models.architecture import DEFAULT_MODEL, preset

    identity = Identity("detect", preset(DEFAULT_MODEL), ("a", "b"), (64, 64))
    write_checkpoint(tmp_path / MODEL, identity, {"weights": build_model(num_classes=2, size=64).state_dict()})
    with pytest.raises(LookonceError, match="Leave --family out"):
        export(tmp_path, tmp_path / "bundle", family="yolov8")
    bundle = export(tmp_path, tmp_path / "bundle", size=(64, 96))

    assert (bundle.precisions, bundle.fixed_batch, bundle.spec.class_names) == (("fp32", "fp16"), None, ("a", "b"))
    batch = np.random.default_rng(0).random((3, 3, 64, 96), np.float32)
    expected = load_network(tmp_path, (64, 96))(torch.from_numpy(batch)).detach().numpy()
    np.testing.assert_allclose(run_graph(bundle.read_graph("fp32"), batch), expected, atol=1e-4)
    for file in bundle.path.iterdir():
        content = file.read_bytes()
        assert str(tmp_path).encode() not in content
        assert b"site-packages" not in content
