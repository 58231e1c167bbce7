"""From a checkpoint or darknet weights to an FP32 ONNX graph. No other module of this package imports torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from lookonce.errors import LookonceError
from lookonce.spec import ModelSpec

# Before torch: if that is missing, this package's error says what to install.
from lookonce_train.checkpoint import read_checkpoint, restore_network
from lookonce_train.models.darknet import read_darknet
from lookonce_train.models.network import Network
from lookonce_train.quiet import quiet

# isort: split
import torch

OPSET = 19


@dataclass(frozen=True)
class Traced:
    """A network as ONNX: a symbolic batch, batch norm folded, the input `images` and the output `output`."""

    model: onnx.ModelProto
    spec: ModelSpec
    reference: Callable[[NDArray[np.float32]], NDArray[np.float32]]  # PyTorch's output for a batch
    origin: Mapping[str, Any]
    accuracy: Mapping[str, Any]  # "fp32" → what training measured, if it did so at this size


def trace_checkpoint(path: str | os.PathLike[str], size: tuple[int, int] | None = None) -> Traced:
    """Trace a run's best weights, or a checkpoint file. `size` is (height, width); by default, training's."""
    checkpoint = read_checkpoint(path)
    network = restore_network(checkpoint, path, size)
    identity, measured = checkpoint.identity, checkpoint.notes.get("accuracy")
    origin = {
        "family": identity.architecture.name,
        "source": Path(path).resolve().name,
        "trained_on": list(identity.trained_on),
    }
    if identity.architecture.backbone:
        origin["backbone"] = identity.architecture.backbone
    return _trace(network, origin, {"fp32": measured} if measured and size in (None, identity.size) else {})


def trace_darknet(path: str | os.PathLike[str], family: str, class_names: Sequence[str] | None = None) -> Traced:
    """Trace `yolov1-darknet` or `yolov1-tiny` weights. The classes are Pascal VOC's unless they are named."""
    network = read_darknet(Path(path), family, class_names)
    return _trace(network, {"family": family, "source": Path(path).name}, {})


def _trace(network: Network, origin: Mapping[str, Any], accuracy: Mapping[str, Any]) -> Traced:
    @torch.inference_mode()
    def reference(batch: NDArray[np.float32]) -> NDArray[np.float32]:
        output: NDArray[np.float32] = network(torch.tensor(batch, dtype=torch.float32)).numpy()
        return output

    example = torch.zeros(2, *network.spec.input_shape)  # a batch of one would be taken for a constant
    try:
        # The exporter warns of its own internals, and of operators that we do not use.
        with warnings.catch_warnings(), quiet("torch.onnx", "onnxscript", "onnx_ir"):
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                network,
                (example,),
                input_names=["images"],
                output_names=["output"],
                opset_version=OPSET,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise LookonceError(f"PyTorch cannot export this network to ONNX: {cause}. Use another --backbone.") from error
    assert program is not None
    return Traced(program.model_proto, network.spec, reference, origin, accuracy)
