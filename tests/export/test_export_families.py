"""Each family is recognised, or named, and then finds the right box."""

import re

import cv2
import numpy as np
import onnx
import pytest

from lookonce import LookonceError
from lookonce.hardware import tensorrt_flavour
from lookonce_export.export import export
from lookonce_export.foreign.families import FAMILIES
from lookonce_export.int8 import calibrate
from lookonce_export.plan import build_plan
from tests.export import yolo_graphs as graphs
from tests.export.yolo_graphs import NAMES, Net, assert_finds_red, family_file, red_frame

ALL = [family.name for family in FAMILIES]


def offered(file, **options):
    with pytest.raises(LookonceError) as raised:
        export(file, file.parent / "bundle", **options)
    assert not (file.parent / "bundle").exists()
    return re.findall(r"--family (\S+)", str(raised.value))


@pytest.fixture(scope="module", params=ALL)
def exported(request, tmp_path_factory):
    family, folder = request.param, tmp_path_factory.mktemp("family")
    asked = family if family.endswith("legacy") else None
    return family, export(family_file(folder, family, batch="batch"), folder / "bundle", asked, NAMES)


def test_a_family_is_read_with_its_own_preprocessing(exported):
    family, bundle = exported
    assert bundle.origin["family"] == family
    assert bundle.fixed_batch is None
    source = bundle.spec.input
    assert (source.align, source.rounding) == (("top_left", "down") if "yolox" in family else ("center", "nearest"))
    assert bundle.spec.output.nms == (family not in ("end2end", "deepstream-yolov10"))
    for precision in "fp32", "fp16":
        onnx.checker.check_model(bundle.read_graph(precision), full_check=True)
        assert_finds_red(bundle, precision)


@pytest.mark.skipif(not tensorrt_flavour(), reason="needs TensorRT")
def test_a_familys_fp16_and_int8_graphs_build(exported, tmp_path):
    cv2.imwrite(str(tmp_path / "red.png"), red_frame())
    bundle = calibrate(exported[1], tmp_path, max_drop=100, method="minmax").bundle
    assert_finds_red(bundle, "int8")
    for precision in "fp16", "int8":
        assert build_plan(bundle.read_graph(precision), batch=2)


@pytest.mark.parametrize("family", ["yolov8", "end2end"])
def test_the_graph_alone_is_enough_without_metadata(tmp_path, family, caplog):
    bundle = export(family_file(tmp_path, family, metadata=None), tmp_path / "bundle")
    assert bundle.origin["family"] == family
    assert bundle.spec.class_names == ("0", "1", "2")
    assert "--classes" in caplog.text


def test_single_class_yolov5_and_v7_differ_so_neither_is_guessed(tmp_path):
    file = family_file(tmp_path, "yolov7", {"classes": 1})
    assert offered(file) == ["yolov5", "yolov7"]
    assert_finds_red(export(file, tmp_path / "v7", "yolov7"))
    assert_finds_red(export(file, tmp_path / "v5", "yolov5"), score=0.99 / (1 + np.exp(-1)))


@pytest.mark.parametrize("family", ["yolov5", "yolox", "yolox-decoded", "deepstream", "end2end"])
def test_six_values_a_box_are_told_apart(tmp_path, family):
    metadata = {"stride": "32", "names": "['red']"} if family == "yolov5" else None
    bundle = export(family_file(tmp_path, family, {"classes": 1}, metadata=metadata), tmp_path / "bundle")
    assert (bundle.origin["family"], bundle.spec.num_classes, bundle.spec.output_shape[1]) == (family, 1, 6)


def test_two_classes_in_columns_are_not_six_values_a_box(tmp_path):
    bundle = export(family_file(tmp_path, "yolov8", {"classes": 2}, metadata=None), tmp_path / "bundle")
    assert bundle.spec.output_shape == (6, 336)
    assert_finds_red(bundle)


def test_yolox_shape_without_its_decoding_is_not_guessed(tmp_path):
    net = Net()
    file = net.save(tmp_path / "model.onnx", graphs.yolox(net, decoded=True, exp=False))
    assert {"yolov5", "yolox-decoded", "yolov8-transposed"} <= set(offered(file, classes=NAMES))
    assert_finds_red(export(file, tmp_path / "bundle", "yolov5"))


@pytest.mark.parametrize("family", ["yolox", "yolox-decoded", "deepstream-yolox"])
def test_weights_for_normalised_pixels_are_not_taken_for_current_yolox(tmp_path, family):
    assert {family, f"{family}-legacy"} <= set(offered(family_file(tmp_path, f"{family}-legacy")))


def test_deepstream_export_of_an_unknown_network_is_not_guessed(tmp_path):
    file = family_file(tmp_path, "deepstream", {"prefix": "/0/backbone/"})
    assert {"deepstream", "deepstream-yolox"} <= set(offered(file))


@pytest.mark.parametrize(
    ("family", "asked"),
    [("yolox", "yolox-decoded"), ("yolox-decoded", "yolox"), ("deepstream", "end2end"), ("end2end", "deepstream"),
     ("deepstream", "yolov5"), ("yolov8", "yolov5")],
)  # fmt: skip
def test_a_family_that_the_file_contradicts_is_refused(tmp_path, family, asked):
    choices = offered(family_file(tmp_path, family), family=asked)
    assert family in choices
    assert asked not in choices


def test_an_unlikely_family_is_obeyed_with_a_warning(tmp_path, caplog):
    bundle = export(family_file(tmp_path, "yolox-decoded"), tmp_path / "bundle", "yolov5")
    assert bundle.spec.input.channels == "rgb"
    assert "looks like yolox-decoded" in caplog.text


def test_raw_maps_beside_the_decoded_output_are_dropped(tmp_path):
    net = Net()
    maps = net.Reshape(net.head(32, [0.0] * 4, objectness=True)[1], [1, 1, 4, 4, 8])
    assert_finds_red(export(net.save(tmp_path / "model.onnx", maps, graphs.yolov5(net)), tmp_path / "bundle"))


def test_deepstream_names_come_from_its_labels_file(tmp_path):
    (tmp_path / "labels.txt").write_text("rot\ngrün\nblau\n", encoding="utf-8")
    assert export(family_file(tmp_path, "deepstream"), tmp_path / "a").spec.class_names == ("rot", "grün", "blau")
    (tmp_path / "labels.txt").write_text("another\nmodel\n")
    assert export(family_file(tmp_path, "deepstream"), tmp_path / "b").spec.class_names == ("0", "1", "2")


@pytest.mark.parametrize("family", ["yolox", "deepstream", "end2end"])
def test_a_wrong_number_of_names_is_refused(tmp_path, family):
    with pytest.raises(LookonceError, match=r"gives 4 names.* has 3 classes"):
        export(family_file(tmp_path, family), tmp_path / "bundle", classes=("background", *NAMES))


def test_classes_are_counted_along_the_axis_that_the_graph_reduces(tmp_path):
    net = Net()
    columns = graphs.yolov8(net, corners=True)
    scores = net.cut(columns, 4, 99)
    best = net.ReduceMax(scores, axes=[1]), net.Cast(net.ArgMax(scores, axis=1), to=onnx.TensorProto.FLOAT)
    file = net.save(tmp_path / "model.onnx", net.as_rows(net.Concat(net.cut(columns, 0, 4), *best, axis=1)))
    assert_finds_red(export(file, tmp_path / "bundle", classes=NAMES))


@pytest.mark.parametrize(("names", "warns"), [(sorted(NAMES), True), (NAMES, False), (("rot", "green", "blau"), False)])
def test_the_models_own_names_in_another_order_get_a_warning(tmp_path, caplog, names, warns):
    bundle = export(family_file(tmp_path, "yolov8"), tmp_path / "bundle", classes=names)
    assert bundle.spec.class_names == tuple(names)
    assert ("learnt as 'red' is now called 'blue'" in caplog.text) == ("another order" in caplog.text) == warns
