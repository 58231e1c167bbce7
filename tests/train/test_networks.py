import pytest
import torch

from lookonce import LookonceError
from lookonce_train import build_model
from lookonce_train.models.yolov1 import LocallyConnected
from lookonce_train.muon import orthogonalise
from lookonce_train.recipes import PAPER, recipe_for


@pytest.mark.parametrize(
    ("name", "parameters", "depth"),
    [
        ("yolov1", 271_703_550, 30),
        ("yolov1-fast", 45_089_374, 30),
        ("yolov1-darknet", 197_301_875, 35),
        ("yolov1-tiny", 27_095_374, 30),
    ],
)
def test_yolov1_is_as_published(name, parameters, depth):
    with torch.device("meta"):
        network = build_model(name, num_classes=20)
        assert network(torch.empty(2, 3, 448, 448)).shape == (2, 7, 7, depth)
    assert sum(weights.numel() for weights in network.parameters()) == parameters
    assert (network.spec.input.resize, network.spec.multi_label) == ("stretch", True)
    assert recipe_for(network.architecture) == PAPER


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("yolov1-tiny", {"grid": 5, "boxes": 3, "batch_norm": False, "size": (64, 160)}, (5, 5, 19)),
        ("yolov1", {"backbone": "resnet18"}, (7, 7, 14)),
        ("yolov1-resnet18", {"size": 192, "grid": 3}, (3, 3, 14)),
        ("yolov1-resnet18", {"size": (64, 96)}, (7, 7, 14)),
        ("yolov1-resnet18", {"size": 96, "head": "paper"}, (7, 7, 14)),
        ("nano", {"size": (64, 96)}, (8, 96 + 24 + 6)),
        ("medium", {"size": 64}, (8, 84)),
        ("nano", {"backbone": "mobilenetv3_large_100"}, (8, 2100)),
    ],
)
def test_the_output_is_what_the_spec_says(name, options, shape):
    network = build_model(name, 4, **options).eval()
    with torch.no_grad():
        assert network(torch.zeros(1, *network.spec.input_shape)).shape[1:] == shape == network.spec.output_shape


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("yolov9", {}, "expected one of nano"),
        ("nano", {"size": 300}, "Try --size 288x288"),
        ("nano", {"grid": 9}, "shape the yolov1 models"),
        ("nano", {"backbone": "resnet_18"}, "Did you mean resnet18"),
        ("nano", {"backbone": "hf-hub:someone/model"}, "not a timm model"),
        ("nano", {"backbone": "test_vit"}, "convolutional"),
        ("yolov1", {"size": 1024}, "ONNX file can hold"),
    ],
)
def test_a_model_that_cannot_be_made_says_why(name, options, message):
    with pytest.raises(LookonceError, match=message):
        build_model(name, 2, **options)


def test_only_a_backbones_finest_layers_are_offered_for_freezing():
    trunk = build_model("small", 2).trunk
    early = {weights for layer in trunk.layers_up_to(4) for weights in layer.parameters()}
    assert {name.split(".")[0] for name, each in trunk.body.named_parameters() if each in early} == {
        "conv1",
        "bn1",
        "layer1",
    }


def test_the_local_layer_is_a_convolution_where_all_positions_share_their_filters():
    conv, local = torch.nn.Conv2d(4, 5, 3, padding=1), LocallyConnected(4, 5, 6)
    with torch.no_grad():
        local.weight.copy_(conv.weight.flatten(1).T)
        local.bias.copy_(conv.bias[:, None])
    features = torch.randn(2, 4, 2, 3)
    torch.testing.assert_close(local(features), conv(features).flatten(2))


@pytest.mark.parametrize(("epoch", "lr"), [(0, 1e-3), (5, 1e-2), (74, 1e-2), (76, 1e-3), (104, 1e-3), (134, 1e-4)])
def test_the_papers_schedule(epoch, lr):
    assert PAPER.lr_for(64) * PAPER.lr_share(epoch / 135) == pytest.approx(lr)
    assert PAPER.lr_for(16) * PAPER.lr_share(epoch / 135) == pytest.approx(lr / 4)


def test_orthogonalise_evens_out_singular_values_and_keeps_their_vectors():
    left, _, right = torch.linalg.svd(torch.randn(1, 8, 24), full_matrices=False)
    result = orthogonalise(left * torch.logspace(0, -1.5, 8) @ right)
    inner = (left.mT @ result @ right.mT)[0]
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < inner.diag().min() <= inner.diag().max() < 1.3
    assert not orthogonalise(torch.zeros(1, 4, 4)).any()
