"""FP16 graphs, the checks that every graph must pass, and models that come with their own INT8 scales."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from lookonce import LookonceError
from lookonce.hardware import tensorrt_flavour
from lookonce.preprocess import preprocess
from lookonce.spec import InputSpec
from lookonce_export import graph as graphs
from lookonce_export import package
from lookonce_export.export import export
from lookonce_export.foreign.importer import import_onnx
from lookonce_export.half import to_fp16
from lookonce_export.package import run_graph, write_bundle
from lookonce_export.plan import build_plan
from lookonce_export.scenes import extremes, scenes
from tests.export.yolo_graphs import SIZE, assert_finds_red, family_file, red_frame

needs_tensorrt = pytest.mark.skipif(not tensorrt_flavour(), reason="needs TensorRT")


def graph_of(bundle, precision):
    return onnx.load_from_string(bundle.read_graph(precision))


def half_operators(model):
    types = graphs.tensor_types(model)
    return [node.op_type for node in model.graph.node if types[node.output[0]].elem_type == TensorProto.FLOAT16]


@pytest.mark.parametrize(("family", "layers"), [("yolov8", 3), ("deepstream-yolox", 3), ("yolov5", 9)])
def test_only_the_layers_are_fp16(tmp_path, family, layers):
    model = graph_of(export(family_file(tmp_path, family), tmp_path / "bundle"), "fp16")
    assert half_operators(model) == ["Conv", "Relu", *["Conv"] * layers]
    assert model.graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16
    assert model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT


@pytest.mark.parametrize("gain", [6e4, 1e6, 1e-7], ids=["activations", "weights", "underflow"])
def test_layers_outside_fp16s_range_stay_fp32(tmp_path, gain):
    bundle = export(family_file(tmp_path, "yolov8", {"gain": gain}), tmp_path / "bundle")
    assert half_operators(graph_of(bundle, "fp16")) == []
    assert len(bundle.origin["kept_fp32"]) == 5
    assert_finds_red(bundle, "fp16")


def test_a_tiny_bias_leaves_its_layer_in_fp16(tmp_path):
    model = onnx.load(family_file(tmp_path, "yolov8"))
    layer = model.graph.node[0]
    filters = next(tensor.dims[0] for tensor in model.graph.initializer if tensor.name == layer.input[1])
    model.graph.initializer.append(numpy_helper.from_array(np.full(filters, 1e-6, np.float32), "tiny"))
    layer.input[2:] = ["tiny"]
    onnx.save(model, tmp_path / "model.onnx")
    bundle = export(tmp_path / "model.onnx", tmp_path / "bundle")
    assert half_operators(graph_of(bundle, "fp16")) == ["Conv", "Relu", *["Conv"] * 3]


def test_layers_beside_an_overflow_are_still_fp16(tmp_path):
    model = onnx.load(family_file(tmp_path, "yolov8"))
    relu = model.graph.node[1]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(3e4), "large"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["small", "large"], ["huge"], "up"))
    model.graph.node.append(onnx.helper.make_node("Div", ["huge", "large"], relu.output, "down"))
    relu.output[0] = "small"
    onnx.save(model, tmp_path / "model.onnx")
    bundle = export(tmp_path / "model.onnx", tmp_path / "bundle")
    assert bundle.origin["kept_fp32"] == ["down", "up"]
    assert half_operators(graph_of(bundle, "fp16")).count("Conv") == 4
    assert_finds_red(bundle, "fp16")


def test_the_probe_is_the_fp32_graphs_output(tmp_path):
    bundle = export(family_file(tmp_path, "yolox"), tmp_path / "bundle")
    source, output = bundle.read_probe()
    assert source.shape == (1, 3, SIZE, SIZE)
    assert source.max() > 200  # in the model's own range
    np.testing.assert_allclose(run_graph(bundle.read_graph("fp32"), source), output, atol=1e-5)


@pytest.mark.parametrize(
    "spoil", [lambda out: out[::-1], lambda out: out * 1.01, lambda out: out[:, 1:], lambda out: out * np.nan]
)
def test_a_graph_that_differs_from_its_reference_is_not_kept(tmp_path, spoil):
    candidate = import_onnx(family_file(tmp_path, "yolov8", batch="batch"), None, None, None)
    with pytest.raises(LookonceError, match="does not match"):
        write_bundle(replace(candidate, reference=lambda batch: spoil(candidate.reference(batch))), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_wrong_fp16_graph_is_left_out(tmp_path, monkeypatch, caplog):
    def without_biases(*arguments):
        model = to_fp16(*arguments)
        for node in graphs.layers(model.graph):
            del node.input[2]
        return model

    monkeypatch.setattr(package, "to_fp16", without_biases)
    assert export(family_file(tmp_path, "yolov8"), tmp_path / "bundle").precisions == ("fp32",)
    assert "no FP16 graph" in caplog.text


def quantised_file(folder, symmetric):
    """As ONNX Runtime's quantiser writes it: INT8 weights, INT32 biases, and Q/DQ in the decoding too."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        spec = InputSpec(SIZE, SIZE)
        pictures = iter([preprocess(spec, red_frame())[0], *scenes(spec, 1), *extremes(spec)])

        def get_next(self):
            return next(({"images": picture[None]} for picture in self.pictures), None)

    quantization.quantize_static(
        family_file(folder, "yolov8", opset=13),
        folder / "int8.onnx",
        Reader(),
        per_channel=True,
        op_types_to_quantize=["Conv", "Relu"],
        extra_options={"ActivationSymmetric": symmetric},
    )
    return folder / "int8.onnx"


def input_scales(model):
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    written_by = graphs.producers(model.graph)
    return [[stored[written_by[name].input[1]].tolist() for name in n.input[:2]] for n in graphs.layers(model.graph)]


@needs_tensorrt
def test_a_quantised_graph_keeps_its_scales_and_builds(tmp_path):
    source = quantised_file(tmp_path, symmetric=True)
    bundle = export(source, tmp_path / "bundle")
    assert bundle.precisions == ("fp32", "fp16", "int8")
    assert sorted(input_scales(graph_of(bundle, "int8"))) == sorted(input_scales(onnx.load(source)))
    assert not graphs.QDQ_OPS & {node.op_type for node in graph_of(bundle, "fp32").graph.node}
    for precision in bundle.precisions:
        assert_finds_red(bundle, precision)
    assert build_plan(bundle.read_graph("int8"))


def test_asymmetric_scales_give_float_graphs_with_the_relu_put_back(tmp_path, caplog):
    source = quantised_file(tmp_path, symmetric=False)
    assert "Relu" not in {node.op_type for node in onnx.load(source).graph.node}
    bundle = export(source, tmp_path / "bundle")
    assert bundle.precisions == ("fp32", "fp16")
    assert "lookonce calibrate" in caplog.text
    assert "Clip" in {node.op_type for node in graph_of(bundle, "fp32").graph.node}
    assert_finds_red(bundle)
