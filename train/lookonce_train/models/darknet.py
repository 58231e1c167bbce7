"""Darknet's `.weights` files: little-endian float32 with no shapes, so only their length tells what they hold."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lookonce.errors import LookonceError
from lookonce.spec import MAX_CLASSES, require_choice
from lookonce_train.models.architecture import PRESETS, Architecture
from lookonce_train.models.yolov1 import PAPER_SIZE, TRUNK_CHANNELS, Classifier, ConvBlock, LocallyConnected, YoloV1

FAMILIES = ("yolov1-darknet", "yolov1-tiny")
BATCH_NORM_EPSILON = 1e-5
VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
_IMAGENET_VALUES = 1000 * (TRUNK_CHANNELS + 1)  # the classifier at the end of extraction.weights


class _File:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise LookonceError(f"{path} is not a file; expected darknet's .weights.")
        self.path, self.bytes = path, path.stat().st_size
        with path.open("rb") as file:
            major, minor = struct.unpack("<2i", file.read(8).ljust(8, b"\0"))
        self.header_bytes = 20 if major * 10 + minor >= 2 and max(major, minor) < 1000 else 16
        self.transposed = max(major, minor) > 1000  # 2015's connected layers are [in][out]
        self.values = (self.bytes - self.header_bytes) / 4

    @torch.no_grad()
    def fill(self, module: nn.Module) -> None:
        """Read the file's first values into `module`."""
        with self.path.open("rb") as file:
            file.seek(self.header_bytes)
            for view in _in_file_order(module, self.transposed):
                values = np.fromfile(file, "<f4", view.numel())
                if not np.isfinite(values).all():
                    raise LookonceError(f"{self.path} holds NaN or infinity: its training diverged, or it is damaged.")
                view.copy_(torch.from_numpy(values).reshape(view.shape))
        if isinstance(module, YoloV1):
            order = _output_order(module)
            for weights in module.output.parameters():
                weights.copy_(weights[order])


def read_darknet(path: Path, family: str, class_names: Sequence[str] | None = None) -> YoloV1:
    """The detector in a `.weights` file, in eval mode. The classes are Pascal VOC's unless they are named."""
    require_choice("The family of darknet weights", family, FAMILIES)
    file, architecture, names = _File(path), PRESETS[family], tuple(class_names or VOC_CLASSES)
    if file.values != (expected := _detector_values(architecture, len(names))):
        fitting = [f"{name} with {count} classes" for name in FAMILIES if (count := _classes_in(file, PRESETS[name]))]
        advice = f"Its length fits {fitting[0]}: check --family and --classes." if fitting else "Download it again."
        raise LookonceError(
            f"{path} has {file.bytes:,} bytes; {family} with {len(names)} classes has "
            f"{file.header_bytes + 4 * expected:,}. {advice}"
        )
    network = YoloV1(architecture, names, PAPER_SIZE, False)
    file.fill(network)
    return network.eval()


def read_any_darknet(path: Path) -> tuple[Architecture, nn.Module]:
    """Whatever the file's length shows it to be: a detector for any number of classes, or a pretrained trunk."""
    file = _File(path)
    for architecture in (PRESETS[family] for family in FAMILIES):
        with torch.device("meta"):
            trunk_values = _count(Classifier(architecture, 1).trunk)
        if file.values in (trunk_values, trunk_values + _IMAGENET_VALUES):
            classifier = Classifier(architecture, 1)
            file.fill(classifier.trunk)
            return architecture, classifier
        if count := _classes_in(file, architecture):
            names = VOC_CLASSES if count == len(VOC_CLASSES) else [f"class {index}" for index in range(count)]
            return architecture, read_darknet(path, architecture.name, names)
    raise LookonceError(
        f"{path} has {file.bytes:,} bytes, which fits neither {' nor '.join(FAMILIES)} nor their trunks, such as "
        "extraction. It is cut short, or of another network. Download it again."
    )


def _in_file_order(module: nn.Module, transposed: bool = False) -> Iterator[Tensor]:
    """Views of `module`'s tensors, each shaped as the file has it."""
    parts = (
        [module.trunk, module.convolutions, module.hidden, module.output] if isinstance(module, YoloV1) else [module]
    )
    for layer in (layer for part in parts for layer in part.modules()):
        if isinstance(layer, ConvBlock):
            norm = layer.norm
            assert isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None
            yield from (norm.bias, norm.weight, norm.running_mean, norm.running_var, layer.conv.weight)
        elif isinstance(layer, LocallyConnected):
            yield from (layer.bias, layer.weight.mT)
        elif isinstance(layer, nn.Linear):
            yield from (layer.bias, layer.weight.T if transposed else layer.weight)


def _output_order(network: YoloV1) -> Tensor:
    """For each of our outputs, its place among darknet's: all classes, then all confidences, then all boxes."""
    cells, boxes, classes = network.architecture.grid**2, network.architecture.boxes, network.spec.num_classes
    places = torch.arange(cells * (classes + 5 * boxes)).split([cells * classes, cells * boxes, cells * boxes * 4])
    with_confidence = torch.cat([places[2].reshape(cells, boxes, 4), places[1].reshape(cells, boxes, 1)], dim=2)
    return torch.cat([with_confidence.flatten(1), places[0].reshape(cells, classes)], dim=1).flatten()


def _count(module: nn.Module) -> int:
    return sum(view.numel() for view in _in_file_order(module))


def _detector_values(architecture: Architecture, num_classes: int) -> int:
    with torch.device("meta"):
        return _count(YoloV1(architecture, ("",) * num_classes, PAPER_SIZE, False))


def _classes_in(file: _File, architecture: Architecture) -> int | None:
    """The number of classes for which `architecture` has the file's length, if there is one."""
    one, two = _detector_values(architecture, 1), _detector_values(architecture, 2)
    count = 1 + (file.values - one) / (two - one)
    return int(count) if count.is_integer() and 1 <= count <= MAX_CLASSES else None
