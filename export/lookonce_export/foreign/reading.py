"""Reads an ONNX file and its metadata, and refuses files that are something else."""

from __future__ import annotations

import ast
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, external_data_helper, inliner

from lookonce.errors import LookonceError
from lookonce_export.graph import stored_tensors

MAX_MODEL_BYTES = 2000 * 2**20  # a graph is one protobuf message, which ends at 2 GiB
_MAX_METADATA_CHARACTERS = 2**20

_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".torchscript")
_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_ENGINE_SUFFIXES = (".engine", ".plan", ".trt")


def export_commands(weights: str = "best.pt") -> str:
    """Each maker's command for a file that lookonce takes, to end a message with."""
    return (
        f"\n  Ultralytics: yolo export {shlex.quote(f'model={weights}')} format=onnx"
        f"\n  YOLOv5:      python export.py --weights {shlex.quote(weights)} --include onnx"
        f"\n  YOLOv7:      python export.py --weights {shlex.quote(weights)} --grid"
        f"\n  YOLOX:       python tools/export_onnx.py -f EXP.py -c {shlex.quote(weights)}"
    )


def read_model(path: Path) -> ModelProto:
    """The model, with its external weights. Nothing in the file is executed."""
    with path.open("rb") as file:
        start = file.read(4)
    if path.suffix.lower() in _PICKLE_SUFFIXES or start.startswith(_PICKLE_STARTS):
        raise LookonceError(
            f"{path} is a PyTorch pickle; expected an ONNX file. Loading a pickle can run any code, so lookonce "
            f"never does. Export it with the tool that trained it:{export_commands(str(path))}"
        )
    if path.suffix.lower() in _ENGINE_SUFFIXES:
        raise LookonceError(
            f"{path} is a TensorRT engine, which fits one GPU and cannot be converted; expected an ONNX file. "
            f"Export one from the trained weights:{export_commands()}"
        )
    _require_size(path, path.stat().st_size)
    model = ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError:
        model.Clear()
    if not (model.graph.node and model.graph.output and model.opset_import and _has_sound_text(model)):
        raise LookonceError(
            f"{path} ({path.stat().st_size:,} bytes) is truncated or damaged, or is not an ONNX file. "
            f"Copy or download it again, or export it anew:{export_commands()}"
        )
    _load_external_data(model, path)
    return inliner.inline_local_functions(model) if model.functions else model


def _has_sound_text(model: ModelProto) -> bool:
    """Protobuf hands over damaged UTF-8 as bytes."""
    graph = model.graph
    texts = [text for node in graph.node for text in (node.name, node.op_type, *node.input, *node.output)]
    texts += [part.name for part in (*graph.input, *graph.output, *graph.initializer)]
    return all(isinstance(text, str) for text in texts)


def _require_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise LookonceError(
            f"{path} has {size_bytes:,} bytes, over the limit of {MAX_MODEL_BYTES // 2**20:,} MiB. Use a smaller model."
        )


def _load_external_data(model: ModelProto, path: Path) -> None:
    folder = path.parent.resolve()
    external = filter(external_data_helper.uses_external_data, stored_tensors(model))
    locations = {entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"}
    try:
        for location in locations:
            if not (folder / location).resolve().is_relative_to(folder):
                raise LookonceError(
                    f"{path} keeps weights in {location!r}, outside its own folder, and lookonce reads nothing there. "
                    f"Export the model again, and keep its files together:{export_commands()}"
                )
            if not (folder / location).is_file():
                raise LookonceError(f"{path} keeps its weights in {location!r}, which is missing. Copy it beside it.")
        _require_size(path, path.stat().st_size + sum((folder / location).stat().st_size for location in locations))
        external_data_helper.load_external_data_for_model(model, str(folder))
    except (onnx.checker.ValidationError, ValueError, TypeError) as error:
        raise LookonceError(
            f"The weight file of {path} is truncated or cannot be read ({error}). Copy it again."
        ) from error


@dataclass(frozen=True)
class Metadata:
    """What Ultralytics' and YOLOv5's exporters write about a model. Other tools write nothing."""

    task: str | None = None
    class_names: tuple[str, ...] | None = None
    size: tuple[int, int] | None = None
    stride: int | None = None
    end_to_end: bool = False
    licence: str | None = None

    @classmethod
    def of(cls, model: ModelProto) -> Metadata:
        """A value in any other form than those tools' counts as absent."""
        fields = {entry.key: entry.value for entry in model.metadata_props if isinstance(entry.value, str)}
        names, size, stride = (_literal(fields.get(key, "")) for key in ("names", "imgsz", "stride"))
        if isinstance(names, dict):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        named = isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names)
        size = [size, size] if isinstance(size, int) else size
        sized = isinstance(size, list | tuple) and len(size) == 2 and all(isinstance(side, int) for side in size)
        return cls(
            task=fields.get("task"),
            class_names=tuple(map(str, names)) if named else None,
            size=(size[0], size[1]) if sized else None,
            stride=stride if isinstance(stride, int) and stride > 0 else None,
            end_to_end=fields.get("end2end", "").lower() == "true",
            licence=fields.get("license"),
        )


def _literal(text: str) -> Any:
    """The values are Python's `str()` of lists and dicts. `literal_eval` parses them and runs nothing."""
    try:
        return ast.literal_eval(text) if len(text) <= _MAX_METADATA_CHARACTERS else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
