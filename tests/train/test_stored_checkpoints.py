"""Stored checkpoints keep their meaning. If a network has to change, migrate them: do not edit these values."""

import json
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch

from lookonce_train import load_network
from lookonce_train.models.architecture import Architecture
from lookonce_train.models.build import build_network

COMMON = {"trunk": "full", "grid": 7, "boxes": 2}
NANO = {"name": "nano", "family": "grids", "backbone": "mobilenetv4_conv_small.e2400_r224_in1k", "width": 64}
YOLOV1 = {"name": "yolov1-resnet18", "family": "yolov1", "backbone": "resnet18.a1_in1k", "width": 256}


def made_up(name, shape):
    """Values that follow from a tensor's name and shape alone, so that no weights need be stored here."""
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.tensor(values / np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 0.8 + np.tanh(values) / 10).float()


@pytest.mark.parametrize(
    ("architecture", "side", "expected"),
    [
        ({**NANO, "head": "paper", "batch_norm": False}, 64, [0.89673, 0.77779, 1.0656, 0.89154, 0.66611]),
        (
            {**NANO, "head": "paper", "batch_norm": False, "lean": True},
            64,
            [0.85338, 0.80005, 0.95883, 0.87430, 0.67897],
        ),
        ({**YOLOV1, "head": "conv", "batch_norm": True}, 224, [1.0863, 0.014549, 0.71085, 0.78703, 0.74733]),
        (
            {**YOLOV1, "head": "conv", "batch_norm": True, "lean": True},
            224,
            [0.73653, 0.22152, 0.73708, 0.37786, 0.66790],
        ),
    ],
)
def test_a_stored_checkpoint_gives_the_same_output(tmp_path, architecture, side, expected):
    architecture = {**COMMON, **architecture}
    shapes = build_network(Architecture(**architecture), ("a", "b"), (side, side)).state_dict()
    tensors = {f"weights/{name}": made_up(name, tuple(value.shape)) for name, value in shapes.items()}
    identity = {"task": "detect", "architecture": architecture, "class_names": ["a", "b"], "size": [side, side]}
    header = {
        "format_version": 2 if "lean" in architecture else 1,
        "identity": {**identity, "trained_on": []},
        "notes": {},
    }
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors", {"lookonce": json.dumps(header)})

    with torch.no_grad():
        output = load_network(tmp_path)(made_up("picture", (3 * side * side,)).reshape(1, 3, side, side)).ravel()
    np.testing.assert_allclose(output[:: len(output) // 5][:5], expected, rtol=1e-3, atol=1e-4)
