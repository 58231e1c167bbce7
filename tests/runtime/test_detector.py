import logging
import sys

import numpy as np
import pytest

from lookonce import Detector, LookonceError, hardware
from tests.bundles import colour_bundle, colour_frame
from tests.detector_contract import DetectorContract


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return colour_bundle(tmp_path_factory.mktemp("detector") / "bundle")


@pytest.fixture
def device():
    return "cpu"


class TestOnCpu(DetectorContract):
    pass


def test_a_fixed_batch_model_takes_single_frames(tmp_path, bundle):
    frame = colour_frame(0)
    found = Detector(colour_bundle(tmp_path / "four", fixed_batch=4), "cpu")(frame)
    np.testing.assert_allclose(found.xyxy, Detector(bundle, "cpu")(frame).xyxy)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, "expected auto, cpu, cuda"),
        ({"precision": "half"}, "expected one of auto"),
        ({"precision": "int8"}, "lookonce calibrate"),
        ({"score": 25}, "from 0 to 1"),
        ({"iou": float("nan")}, "from 0 to 1"),
        ({"max_detections": 0}, "from 1 to"),
        ({"classes": [3]}, "red, green, blue"),
    ],
)
def test_wrong_arguments(bundle, arguments, message):
    with pytest.raises(LookonceError, match=message):
        Detector(bundle, **{"device": "cpu", **arguments})


def test_detections_index_and_go_to_supervision(bundle):
    found = Detector(bundle, "cpu")(colour_frame(0))
    assert len(found[0]) == 1
    converted = found.to_supervision()
    np.testing.assert_array_equal(converted.xyxy, found.xyxy)
    assert list(converted.data["class_name"]) == [found.class_names[i] for i in found.class_id]
    assert len(found[:0].to_supervision()) == 0


@pytest.mark.parametrize(
    ("asked", "has_gpu", "missing", "jetson", "outcome"),
    [
        ("auto", False, [], False, "cpu"),
        ("auto", True, [], False, "cuda:0"),
        ("cuda:1", True, [], False, "cuda:1"),
        ("auto", True, ["pycuda"], False, "cpu"),
        ("cpu", True, ["pycuda"], True, "cpu"),
        ("auto", True, ["pycuda"], True, "install-jetson"),
        ("cuda", True, ["pycuda"], False, "not pycuda"),
        ("cuda", False, [], False, "No NVIDIA GPU"),
    ],
)
def test_choosing_a_device(monkeypatch, caplog, asked, has_gpu, missing, jetson, outcome):
    monkeypatch.setattr(hardware, "has_nvidia_gpu", lambda: has_gpu)
    monkeypatch.setattr(hardware, "missing_gpu_packages", lambda: missing)
    monkeypatch.setattr(hardware, "is_jetson", lambda: jetson)
    monkeypatch.setattr(hardware, "import_module", str)
    if outcome.startswith(("cpu", "cuda")):
        with caplog.at_level(logging.WARNING):
            assert hardware.choose_device(asked) == outcome
        assert ("pip install" in caplog.text) == (asked == "auto" and bool(missing))
    else:
        with pytest.raises(LookonceError, match=outcome):
            hardware.choose_device(asked)


def test_gpu_packages_that_do_not_load_are_an_error(monkeypatch):
    monkeypatch.setattr(hardware, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(hardware, "missing_gpu_packages", list)
    monkeypatch.setitem(sys.modules, "lookonce.cuda.gpu", None)
    with pytest.raises(LookonceError, match=r"does not load.*doctor"):
        hardware.choose_device("auto")
