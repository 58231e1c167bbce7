"""The files here are written, and run, as darknet does it, with none of the product's code."""

import struct

import numpy as np
import pytest
import torch
from torch.nn import functional

from lookonce import LookonceError
from lookonce_train import build_model
from lookonce_train.models.darknet import _File, read_darknet
from lookonce_train.models.yolov1 import LocallyConnected
from lookonce_train.transfer import carry_over, read_start

TINY = [(3, filters) for filters in (16, 32, 64, 128, 256, 512, 1024, 256)]
EXTRACTION = [
    *[(7, 64), (3, 192), (1, 128), (3, 256), (1, 256), (3, 512)],
    *[(1, 256), (3, 512)] * 4,
    *[(1, 512), (3, 1024)] * 3,
]
HEADER = struct.pack("<3iq", 0, 2, 0, 12345)


def convolutions(layers):
    """Each is β, γ, mean, variance and weights."""
    made, inputs = [], 3
    for kernel, filters in layers:
        weights = (torch.rand(filters, inputs, kernel, kernel) - 0.5) * (20 / (inputs * kernel**2)) ** 0.5
        made.append([*torch.rand(4, filters) * 0.4 + torch.tensor([[-0.2], [0.8], [-0.2], [0.8]]), weights])
        inputs = filters
    return made


def write(path, layers, header=HEADER):
    with path.open("wb") as file:
        file.write(header)
        for tensor in (tensor for layer in layers for tensor in layer):
            np.ascontiguousarray(tensor).tofile(file)
    return path


def convolve(features, layer, stride=1):
    shift, scale, mean, variance = (vector[:, None, None] for vector in layer[:4])
    summed = functional.conv2d(features, layer[4], stride=stride, padding=layer[4].shape[-1] // 2)
    return functional.leaky_relu((summed - mean) / (variance + 1e-5).sqrt() * scale + shift, 0.1)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """yolov1-tiny for two classes: its file, an input, and darknet's three blocks of output."""
    layers, bias, weights = convolutions(TINY), torch.randn(49 * 12), torch.randn(49 * 12, 256 * 49) * 0.01
    features = images = torch.rand(1, 3, 448, 448)
    for index, layer in enumerate(layers):
        features = functional.max_pool2d(convolve(features, layer), 2 if index < 6 else 1)
    path = write(tmp_path_factory.mktemp("darknet") / "tiny.weights", [*layers, [bias, weights]])
    return path, images, (weights @ features.flatten() + bias).split([49 * 2, 49 * 2, 49 * 8])


def test_a_detector_gives_darknets_output_cell_by_cell(tiny):
    path, images, (classes, confidences, boxes) = tiny
    with torch.no_grad():
        cells = read_darknet(path, "yolov1-tiny", ["a", "b"])(images).reshape(49, 12)
    for ours, darknets in ([10, 11], classes), ([4, 9], confidences), ([0, 1, 2, 3, 5, 6, 7, 8], boxes):
        torch.testing.assert_close(cells[:, ours].flatten(), darknets, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("header", "transposed"),
    [(HEADER, False), (struct.pack("<4i", 0, 1, 0, 7), False), (struct.pack("<3fi", 0.001, 0.9, 0.0005, 7), True)],
)
def test_local_and_connected_layers_under_each_kind_of_header(tmp_path, header, transposed):
    local_bias, filters, bias, weights = (
        torch.randn(5, 6),
        torch.randn(6, 5, 4, 3, 3),
        torch.randn(7),
        torch.randn(7, 30),
    )
    path = write(tmp_path / "a.weights", [[local_bias, filters, bias, weights.T if transposed else weights]], header)
    module = torch.nn.Sequential(LocallyConnected(4, 5, 6), torch.nn.Flatten(), torch.nn.Linear(30, 7))
    _File(path).fill(module)

    features = torch.randn(1, 4, 2, 3)
    local = [functional.conv2d(features, filters[at], padding=1)[0, :, at // 3, at % 3] for at in range(6)]
    expected = weights @ (torch.stack(local, dim=1) + local_bias).flatten() + bias
    torch.testing.assert_close(module(features)[0], expected, atol=1e-3, rtol=1e-3)


def test_a_file_of_the_wrong_length_is_refused(tiny, tmp_path):
    with pytest.raises(LookonceError, match="fits yolov1-tiny with 2 classes"):
        read_darknet(tiny[0], "yolov1-darknet")
    for content in b"", tiny[0].read_bytes()[:-4]:
        (path := tmp_path / "cut.weights").write_bytes(content)
        with pytest.raises(LookonceError, match=f"has {len(content):,} bytes"):
            read_darknet(path, "yolov1-tiny", ["a", "b"])
        with pytest.raises(LookonceError, match="fits neither"):
            read_start(path)


def test_extraction_starts_the_papers_network_with_its_batch_norm_folded(tmp_path):
    layers = convolutions(EXTRACTION)
    start = read_start(write(tmp_path / "extraction.weights", [*layers, [torch.zeros(1000), torch.zeros(1000, 1024)]]))
    network = build_model("yolov1", 2, size=64, head="tiny")
    carry_over(start, network)

    features = images = torch.rand(1, 3, 64, 64)
    for index, layer in enumerate(layers):
        features = convolve(features, layer, stride=2 if index == 0 else 1)
        features = functional.max_pool2d(features, 2 if index in (0, 1, 5, 15) else 1)
    with torch.no_grad():
        torch.testing.assert_close(network.trunk(images), features, atol=1e-3, rtol=1e-3)
    with pytest.raises(LookonceError, match="does not fit"):
        carry_over(start, build_model("nano", 2))
