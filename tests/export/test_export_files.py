"""ONNX files as users have them: any size, batch, opset and precision; and those that must be refused."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lookonce import LookonceError
from lookonce_export.export import export
from lookonce_export.foreign import reading
from lookonce_export.foreign.reading import Metadata
from tests.export import yolo_graphs as graphs
from tests.export.yolo_graphs import ULTRALYTICS, Net, assert_finds_red, family_file, family_model


@pytest.fixture
def exported(tmp_path):
    """Export a model or a file."""

    def run(source, **options):
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, tmp_path / "model.onnx")
            source = tmp_path / "model.onnx"
        return export(source, tmp_path / "bundle", **options)

    return run


@pytest.fixture
def refused(tmp_path, exported):
    def check(source, *phrases, **options):
        with pytest.raises(LookonceError) as raised:
            exported(source, **options)
        assert all(phrase in str(raised.value) for phrase in phrases), raised.value
        assert not list(tmp_path.glob("*bundle*"))

    return check


@pytest.mark.parametrize(("size", "expected"), [(None, (128, 128)), ((64, 128), (64, 128))])
def test_a_dynamic_graph_gets_the_asked_size_or_its_metadatas(exported, size, expected):
    bundle = exported(family_model("yolov8", batch="n", size=None), size=size)
    assert bundle.spec.input_shape == (3, *expected)
    assert_finds_red(bundle)
    operators = {node.op_type for node in onnx.load_from_string(bundle.read_graph("fp32")).graph.node}
    assert not operators & {"Shape", "Range", "Constant"}


def test_a_dynamic_graphs_size_is_not_guessed(refused):
    refused(family_model("yolox", size=None), "--size 640")
    refused(family_model("yolox", size=None), "multiples of 32", "--size 128x224", size=(100, 200))


@pytest.mark.parametrize(
    ("family", "command"),
    [("yolov8", "format=onnx imgsz=384,640"), ("yolov5", "--imgsz 384 640"), ("yolox", 'test_size "(384,640)"')],
)
def test_a_static_graph_names_the_command_for_another_size(refused, family, command):
    refused(family_model(family), "fixed input of 128x128", command, size=(384, 640))


def test_a_static_batch_is_kept_and_names_the_command_for_another(exported):
    bundle = exported(family_model("yolov8", batch=3), size=128)
    assert bundle.fixed_batch == 3
    assert "dynamic=True" in bundle.origin["reexport"]
    assert_finds_red(bundle, "fp16")


def test_a_batch_axis_that_only_looks_dynamic_is_fixed(exported):
    net = Net()
    bundle = exported(net.model(net.Reshape(graphs.yolov5(net), [1, -1, 8]), batch="batch"))
    assert bundle.fixed_batch == 1
    assert_finds_red(bundle)


def test_a_graph_that_gives_every_picture_the_first_ones_boxes_gets_a_batch_of_one(exported):
    net = Net()
    rows = graphs.yolov5(net)
    scores = net.cut(rows, 4, 99, 2)
    first_boxes = net.Add(net.Gather(net.cut(rows, 0, 4, 2), [0]), net.Mul(net.cut(scores, 0, 1, 2), 0.0))
    moving = net.Add(first_boxes, net.Mul(net.ReduceMean(net.Gather(net.features, [0]), keepdims=0), 0.01))
    bundle = exported(net.model(net.Concat(moving, scores, axis=2), batch="batch"))
    assert bundle.fixed_batch == 1


@pytest.mark.parametrize("opset", [11, 17, 19, 21])
def test_old_and_new_opsets_become_19(exported, opset):
    bundle = exported(family_model("yolox", opset=opset))
    assert [entry.version for entry in onnx.load_from_string(bundle.read_graph("fp16")).opset_import] == [19]
    assert_finds_red(bundle, "fp16")


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_an_fp16_file_gets_a_true_fp32_graph(exported, keep_io_types):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    bundle = exported(convert_float_to_float16(family_model("yolox"), keep_io_types=keep_io_types))
    graph = onnx.load_from_string(bundle.read_graph("fp32")).graph
    assert "Cast" not in {node.op_type for node in graph.node}
    assert TensorProto.FLOAT16 not in {tensor.data_type for tensor in graph.initializer}
    assert_finds_red(bundle)


def external_file(folder):
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(family_model("yolov8"), path, save_as_external_data=True, location="weights.bin")
    return path


def test_external_weights_move_into_the_bundle(tmp_path, exported):
    bundle = exported(external_file(tmp_path / "model"))
    (tmp_path / "model/weights.bin").unlink()
    assert_finds_red(bundle)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_weights_outside_the_folder_are_refused(tmp_path, refused, way):
    path = external_file(tmp_path / "model")
    outside = (tmp_path / "model/weights.bin").rename(tmp_path / "weights.bin")
    (tmp_path / "model/link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = {"relative": "../weights.bin", "absolute": str(outside), "link": "link"}[way]
    path.write_bytes(model.SerializeToString())
    refused(path, "outside its own folder")


def test_missing_or_short_external_weights_are_refused(tmp_path, refused):
    path, weights = external_file(tmp_path / "model"), tmp_path / "model/weights.bin"
    weights.write_bytes(weights.read_bytes()[:-100])
    refused(path, "again")
    weights.unlink()
    refused(path, "'weights.bin', which is missing")


def test_a_file_cut_anywhere_is_refused(tmp_path, refused):
    path = family_file(tmp_path, "yolox")
    whole = path.read_bytes()
    for length in [0, 1, 2, *np.linspace(3, len(whole) - 1, 40, dtype=int), len(whole) - 6]:
        path.write_bytes(whole[:length])
        refused(path, "truncated", "format=onnx")


def test_a_damaged_name_is_refused(tmp_path, refused):
    path = family_file(tmp_path, "yolox")
    path.write_bytes(path.read_bytes().replace(b"Relu_1", b"Rel\xff_1", 1))
    refused(path, "damaged")


def test_functions_and_weights_listed_as_inputs_are_read(exported):
    model = family_model("yolox")
    relu = helper.make_node("Relu", ["x"], ["y"])
    model.functions.append(helper.make_function("torch", "Relu", ["x"], ["y"], [relu], model.opset_import))
    model.opset_import.add(domain="torch", version=1)
    model.ir_version, model.graph.node[1].domain = 8, "torch"
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    assert_finds_red(exported(model))


def test_a_model_past_the_limit_is_refused(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(reading, "MAX_MODEL_BYTES", 1000)
    refused(family_file(tmp_path, "yolox"), "over the limit")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["my best.pt", "renamed.onnx"])
def test_a_pickle_is_never_loaded(tmp_path, refused, name):
    (tmp_path / name).write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    refused(tmp_path / name, "pickle", "yolo export", name)
    assert not (tmp_path / "ran").exists()


def test_other_files_and_folders_are_refused(tmp_path, refused):
    for name in "best.engine", "yolov4.weights", "other.onnx":
        (tmp_path / name).write_bytes(b"ftrt" * 100)
    refused(tmp_path / "best.engine", "TensorRT engine", "format=onnx")
    refused(tmp_path / "yolov4.weights", "--family yolov1-darknet")
    refused(tmp_path / "absent.onnx", "does not exist")
    refused(tmp_path / "other.onnx", "expected one of yolov5", family="yolo")
    refused(tmp_path, "name the file", "other.onnx")


@pytest.mark.parametrize("task", ["segment", "pose", "obb", "classify"])
def test_other_tasks_are_refused_by_their_metadata(refused, task):
    refused(family_model("yolov8", metadata={**ULTRALYTICS, "task": task}), "expected a detector", "yolo export")


def with_extra_values(net, make):
    columns = graphs.yolov8(net)
    return [net.Concat(columns, make(net.cut(columns, 0, 1)), axis=1)]


OTHER_GRAPHS = {
    "a segmentation head": lambda net: [graphs.yolov8(net), net.features],
    "a pose, segmentation": lambda net: with_extra_values(net, net.Identity),
    "an oriented-box head": lambda net: with_extra_values(net, lambda x: net.Abs(net.Mul(net.Sin(x), net.Cos(x)))),
    "a classifier head": lambda net: [net.Softmax(net.Flatten(net.GlobalAveragePool(net.features)))],
    "raw anchor maps": lambda net: [net.Reshape(net.head(s, [0.0] * 4, True)[1], [1, 1, 4, -1, 8]) for s in (16, 32)],
    "raw values": lambda net: [net.head(8, [0.0] * 4, False)[0]],
    "corners": lambda net: [graphs.yolov8(net, corners=True)],
    "not in pixels": lambda net: [net.Div(graphs.yolov8(net), 128.0)],
    "NMS inside (NonMaxSuppression)": lambda net: [net.NonMaxSuppression(graphs.yolov8(net), net.features)],
    "NMS inside (EfficientNMS_TRT)": lambda net: [net.EfficientNMS_TRT(graphs.yolov8(net), domain="TRT")],
    "not standard ONNX": lambda net: [net.FusedConv(net.features, domain="com.microsoft")],
    "does not run": lambda net: [net.Reshape(graphs.yolov8(net), [1, 11, -1])],
}


@pytest.mark.parametrize("cause", OTHER_GRAPHS)
def test_other_graphs_are_refused_with_no_metadata_to_help(refused, cause):
    net = Net()
    refused(net.model(*OTHER_GRAPHS[cause](net)), cause, "format=onnx")


def test_a_graph_that_prepares_its_own_input_is_refused(refused):
    for family in "yolov8", "yolov5", "yolov7":
        refused(family_model(family, {"divide_by": 255}), "scales its own input")
    model = family_model("yolov8")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("images", TensorProto.UINT8, [1, 128, 128, 3]))
    refused(model, "uint8 [1, 128, 128, 3]", "[batch, 3, height, width]")


def test_diverged_weights_are_refused(refused):
    model = family_model("yolov8")
    weight = next(tensor for tensor in model.graph.initializer if list(tensor.dims) == [11, 3, 8, 8])
    weight.CopyFrom(numpy_helper.from_array(np.full(weight.dims, np.nan, np.float32), weight.name))
    refused(model, "NaN")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("{1: 'b', 0: \"a's\"}", ("a's", "b")),
        ("['größe', 7]", ("größe", "7")),
        (json.dumps({"0": "a", "1": "b"}), ("a", "b")),
        ("{0: 'a', 2: 'c'}", None),
        ("[str(1 + 1)]", None),
        ("[" * 5000, None),
    ],
    ids=range(6),
)
def test_metadata_is_parsed_and_never_run(text, names):
    model = onnx.ModelProto()
    helper.set_model_props(model, {"names": text})
    assert Metadata.of(model).class_names == names


def test_a_bundle_holds_no_path_from_the_users_machine(tmp_path, exported):
    model = family_model("yolov8", metadata={**ULTRALYTICS, "description": f"trained on {tmp_path}/data.yaml"})
    graph = model.graph
    graph.name = str(tmp_path)
    for part in model, graph, graph.node[0], graph.input[0], graph.output[0], graph.initializer[0]:
        part.doc_string = str(tmp_path)
        part.metadata_props.add(key="stack_trace", value=str(tmp_path))
    for file in exported(model).path.iterdir():
        assert str(tmp_path).encode() not in file.read_bytes()


def test_a_bundle_is_replaced_only_when_asked_and_never_by_losing_its_source(tmp_path, exported):
    first = exported(family_model("yolov8"))
    with pytest.raises(LookonceError, match="--overwrite"):
        exported(family_model("yolov5"))
    with pytest.raises(LookonceError, match="would delete it"):
        exported(first.path / "fp32.onnx", overwrite=True)
    (first.path / "names.txt").write_text("a\nb\nc\n")
    with pytest.raises(LookonceError, match=r"names\.txt .* would delete it"):
        exported(family_model("yolov5"), classes=first.path / "names.txt", overwrite=True)
    assert_finds_red(first)
    assert exported(family_model("yolov5"), overwrite=True).origin["family"] == "yolov5"
