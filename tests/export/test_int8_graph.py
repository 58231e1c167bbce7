"""The Q/DQ graph: TensorRT's rules for it, and the arithmetic that makes it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from lookonce.hardware import tensorrt_flavour
from lookonce.preprocess import preprocess
from lookonce.spec import InputSpec
from lookonce_export import graph as graphs
from lookonce_export.int8 import with_fp32_scales
from lookonce_export.int8.equalise import equalisable
from lookonce_export.int8.fitting import fit_quantiser
from lookonce_export.int8.network import Network
from lookonce_export.int8.scales import METHODS, activation_scales, histogram, rounded
from lookonce_export.int8.statistics import Taps, channel_ranges, histograms
from lookonce_export.int8.store import Store
from lookonce_export.int8.weights import WeightFit, round_plainly
from lookonce_export.package import run_graph
from lookonce_export.plan import build_plan
from tests.bundles import colour_frame
from tests.export.int8_models import SIZE, Builder, detector_model

INPUTS = np.stack([preprocess(InputSpec(SIZE, SIZE), colour_frame(seed))[0] for seed in range(12)])
needs_tensorrt = pytest.mark.skipif(not tensorrt_flavour(), reason="needs TensorRT: pip install tensorrt-rtx")


def quantiser_for(model, folder, inputs=INPUTS):
    return fit_quantiser(Network(model), lambda stage: inputs, "auto", Store(folder / "statistics.npz", ""))


def classifier_model():
    """YOLOv1's ending and a ResNet's shortcut, with the other layers that have weights."""
    b = Builder()
    stem = b.conv("stem", "images", b.noise(8, 3, 8, 8), strides=[8, 8])
    main = b.conv("second", b.conv("first", stem, b.noise(8, 8, 3, 3)), b.noise(8, 8, 3, 3), activation=None)
    total = b.node("Add", "residual", b.conv("shortcut", stem, b.noise(8, 8, 1, 1), activation=None), main)
    grown = b.node("ConvTranspose", "up", b.node("Relu", "relu", total), b.noise(8, 4, 2, 2), strides=[2, 2])
    hidden = b.node("Gemm", "fc1", b.node("Flatten", "flat", grown), b.noise(32, 1024), b.noise(32), transB=1)
    hidden = b.node("Gemm", "fc2", b.node("LeakyRelu", "leaky", hidden), b.noise(24, 32).T)
    b.node("MatMul", "output", hidden, b.noise(10, 24).T)
    return b.model((3, SIZE, SIZE), (10,))


class Shipped:
    def __init__(self, graph):
        self.graph, self.model = graph, onnx.load_from_string(graph)
        self.nodes = {node.name: node for node in self.model.graph.node}
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}
        self.producers, self.consumers = graphs.producers(self.model.graph), graphs.consumers(self.model.graph)

    def scale(self, node, index):
        """The scale of the pair before one of a node's inputs, or None."""
        last = self.producers.get(self.nodes[node].input[index])
        if last is None or last.op_type != "DequantizeLinear":
            return None
        first = self.producers[last.input[0]]
        assert (first.op_type, first.input[1:]) == ("QuantizeLinear", last.input[1:])
        return self.constants[last.input[1]]


@pytest.fixture(scope="module")
def quantiser(tmp_path_factory):
    return quantiser_for(detector_model(), tmp_path_factory.mktemp("int8"))


@pytest.fixture(scope="module")
def shipped(quantiser):
    return Shipped(quantiser.shipped_graph(set(quantiser.network.layers) - {"fragile"}))


def test_pairs_are_symmetric_int8_with_normal_fp16_scales(shipped):
    onnx.checker.check_model(shipped.model, full_check=True)
    pairs = [node for node in shipped.nodes.values() if node.op_type == "QuantizeLinear"]
    assert len({node.input[0] for node in pairs}) == len(pairs) > 10
    for node in pairs:
        scale, zero = (shipped.constants[name] for name in node.input[1:])
        assert (scale.dtype, zero.dtype, zero.any()) == (np.float16, np.int8, False)
        assert (scale >= np.finfo(np.float16).tiny).all()
        weight = shipped.constants.get(node.input[0])
        assert scale.shape == (() if weight is None else weight.shape[:1])


def test_int8_layers_have_pairs_before_them_and_none_before_their_activation(shipped):
    for name in "stem", "widen", "inner", "depthwise", "branch", "head":
        assert shipped.scale(name, 0) is not None and shipped.scale(name, 1) is not None
        assert shipped.constants[shipped.nodes[name].input[2]].dtype == np.float16
        after = shipped.consumers[name] + shipped.consumers[f"{name}.gate"]
        assert "QuantizeLinear" not in {node.op_type for node in after}
    assert shipped.scale("fragile", 0) is None and shipped.scale("fragile", 1) is None


def test_concat_split_pooling_and_resize_have_one_scale_on_both_sides(shipped):
    edges = [("concat", index) for index in range(4)] + [(name, 0) for name in ("head", "pool", "resize", "split")]
    assert len({float(shipped.scale(*edge)) for edge in [*edges, ("inner", 0)]}) == 1


def test_a_residual_has_its_skip_input_quantised_and_its_branch_left_to_fuse(shipped, quantiser):
    assert shipped.scale("residual", 0) is not None and shipped.scale("residual", 1) is None
    assert Shipped(quantiser.shipped_graph({"head"})).scale("residual", 0) is None


def test_decoding_is_fp32_and_the_rest_fp16(shipped):
    types = {name: tensor.elem_type for name, tensor in graphs.tensor_types(shipped.model).items()}
    assert {types[name] for name in ("flat", "scores", "output")} == {TensorProto.FLOAT}
    assert {types[name] for name in ("images", "fragile", "concat", "head")} == {TensorProto.FLOAT16}


def test_the_shipped_graph_its_trial_and_its_fp32_form_agree_with_the_float_model(shipped, quantiser):
    expected = run_graph(detector_model().SerializeToString(), INPUTS)
    widened = with_fp32_scales(shipped.graph)
    onnx.checker.check_model(widened, full_check=True)
    assert np.float16 not in {value.dtype.type for value in Shipped(widened).constants.values()}
    assert Shipped(widened).model.graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16
    for graph in shipped.graph, widened, quantiser.trial_graph(set(quantiser.network.layers) - {"fragile"}):
        assert 0 < np.abs(run_graph(graph, INPUTS) - expected).max() < 0.04


def test_fully_connected_layers_are_quantised_along_their_outputs(tmp_path):
    quantiser = quantiser_for(classifier_model(), tmp_path)
    assert quantiser.network.mac_share(quantiser.network.layers) == 1
    assert [quantiser.network.layers[name].macs for name in ("up", "fc1")] == [8 * 64 * 16, 32 * 1024]
    found = Shipped(quantiser.shipped_graph(quantiser.network.layers))
    assert [len(found.scale(name, 1)) for name in ("up", "fc1", "fc2", "output")] == [4, 32, 24, 10]
    assert found.scale("residual", 0) is not None and found.scale("residual", 1) is None
    expected = run_graph(classifier_model().SerializeToString(), INPUTS)
    assert np.abs(run_graph(found.graph, INPUTS) - expected).max() < 0.05 * np.abs(expected).max()


@needs_tensorrt
@pytest.mark.parametrize("form", [bytes, with_fp32_scales])
def test_tensorrt_builds_the_graphs(shipped, form, tmp_path):
    quantiser = quantiser_for(classifier_model(), tmp_path)
    for graph in shipped.graph, quantiser.shipped_graph(quantiser.network.layers):
        assert build_plan(form(graph), batch=2)[1:4] == b"trt"


def test_equalising_evens_out_channels_and_keeps_the_function(quantiser):
    assert list(equalisable(quantiser.network)) == ["inner.act", "depthwise.act"]
    before, after = detector_model(), quantiser.network.model
    outputs = (run_graph(model.SerializeToString(), INPUTS) for model in (before, after))
    np.testing.assert_allclose(*outputs, atol=1e-5)
    was, now = (channel_ranges(Taps(model, ["inner.act"]).over(INPUTS))["inner.act"] for model in (before, after))
    assert np.median(was) < 0.5 * was.max() and np.median(now) == pytest.approx(now.max(), rel=1e-3)


def test_fitted_weights_beat_plain_rounding_and_leave_no_mean_error():
    b = Builder()
    b.conv("output", "images", b.noise(8, 32, 1, 1), activation=None)
    network = Network(b.model((32, 8, 8), (8, 8, 8)))
    pictures = (b.noise(32, 3) @ b.random.normal(size=(20, 3, 64)) + 0.3).astype(np.float32)  # correlated channels
    weight, fit = network.constant("output.1"), WeightFit(network, network.layers["output"], [0.001, 0.5])
    for picture in pictures:
        fit.add(picture.reshape(32, 8, 8))
    plain, fitted = round_plainly(weight, 0), fit.result()
    errors = [(found.levels * found.scales - weight)[..., 0, 0] @ pictures for found in (plain, fitted)]
    assert errors[1].std(axis=(0, 2)).mean() < errors[0].std(axis=(0, 2)).mean() / 2
    coarse = (fitted.levels * fitted.scales)[..., 0, 0] @ rounded(pictures, np.float32(0.5))
    shift = (weight[..., 0, 0] @ pictures - coarse).mean(axis=(0, 2))
    np.testing.assert_allclose(fitted.shifts[1], shift, atol=1e-5)


def test_each_scale_method_does_what_its_name_says():
    values = np.random.default_rng(0).laplace(size=1_000_000).astype(np.float32)
    values[0] = -40
    scale = {method: activation_scales(histogram(values), method) for method in METHODS}
    assert 127 * scale["minmax"][0] == pytest.approx(40, rel=0.01)
    assert 127 * scale["percentile"][0] == pytest.approx(np.percentile(np.abs(values), 99.999), rel=0.02)
    assert 4 < 127 * scale["entropy"][0] < 16

    def error(step):
        return np.square(rounded(values, np.float32(step)) - values).mean()

    assert error(scale["mse"][0]) < 1.01 * min(map(error, np.geomspace(0.03, 0.3, 20)))
    assert scale["auto"] == sorted(scale["auto"]) and scale["auto"][::2] == scale["mse"] + scale["minmax"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, 1e-12, 114])
def test_a_constant_tensor_gets_a_usable_scale(method, value):
    values = np.full(1000, value, np.float32)
    for scale in activation_scales(histogram(values), method):
        assert np.finfo(np.float16).tiny <= scale and abs(rounded(values, np.float32(scale))[0] - value) <= 1


def test_sampling_a_large_tensor_misses_no_outlier():
    values = np.ones((16, 128, 128), np.float32)
    values[5, 77, 3] = 100
    (counts,) = histograms([{"x": values}], [["x"]])
    assert counts.sum() == pytest.approx(values.size, rel=1e-3)
    assert 127 * activation_scales(counts, "minmax")[0] == pytest.approx(100, rel=0.01)
