"""Checkpoints: safetensors files, with a description as JSON in their header. They hold no pickle."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from lookonce import atomic
from lookonce.errors import LookonceError
from lookonce.spec import require_whole
from lookonce_train.models.architecture import Architecture
from lookonce_train.models.build import build_network
from lookonce_train.models.network import Network, Size

FORMAT_VERSION = 2  # 1 had no `lean` in its architecture, and opens with that field's default
MODEL = "model.safetensors"
LAST = "last.safetensors"
_HEADER_KEY = "lookonce"


@dataclass(frozen=True)
class Identity:
    """Which network a checkpoint's weights belong to."""

    task: str  # "detect", or "classify" for a pretrained trunk
    architecture: Architecture
    class_names: tuple[str, ...]
    size: Size
    trained_on: tuple[str, ...] = ()  # `lookonce_data.picture_marks`

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Identity:
        height, width = stored["size"]
        architecture = Architecture(**stored["architecture"])
        return cls(
            stored["task"], architecture, tuple(stored["class_names"]), (height, width), tuple(stored["trained_on"])
        )


@dataclass(frozen=True)
class Checkpoint:
    """`tensors` are keyed `PART/NAME`. Every checkpoint has the part `weights`, which is what gets deployed."""

    identity: Identity
    tensors: Mapping[str, Tensor]
    notes: Mapping[str, Any]  # `accuracy` of the weights, or the `position` to resume from

    def part(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}/"
        return {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}


def write_checkpoint(path: Path, identity: Identity, parts: Mapping[str, Mapping[str, Tensor]], **notes: Any) -> None:
    """Replace `path`, whole or not at all."""
    tensors = {
        f"{part}/{name}": tensor.detach().cpu().contiguous()
        for part, members in parts.items()
        for name, tensor in members.items()
    }
    header = {"format_version": FORMAT_VERSION, "identity": asdict(identity), "notes": notes}
    atomic.write_file(path, safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def read_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """A checkpoint file, or a run's best one."""
    path = Path(source) / MODEL if Path(source).is_dir() else Path(source)
    if not path.is_file():
        found = f"has no {MODEL}" if Path(source).is_dir() else "does not exist"
        raise LookonceError(f"{source} {found}; expected a folder made by `lookonce train`, or a checkpoint from one.")
    try:
        with reporting_damage(path), safetensors.safe_open(path, "pt") as file:
            if _HEADER_KEY not in (metadata := file.metadata() or {}):
                raise LookonceError(f"{path} was not written by lookonce. Give a run made by `lookonce train`.")
            header = json.loads(metadata[_HEADER_KEY])
            require_known_version(path, header["format_version"])
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            return Checkpoint(Identity.from_json(header["identity"]), tensors, dict(header["notes"]))
    except safetensors.SafetensorError as error:
        raise LookonceError(
            f"{path} is damaged, or is not a safetensors file ({error}). Copy the run again. "
            "Pickled checkpoints (.pt, .pth) are never loaded."
        ) from error


def require_known_version(path: Path, version: Any) -> None:
    require_whole("format_version", version, 1, 2**31)
    if version > FORMAT_VERSION:
        raise LookonceError(
            f"{path} has format version {version}; this lookonce reads up to {FORMAT_VERSION}. Upgrade lookonce."
        )


@contextmanager
def reporting_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns what malformed contents raise into one message."""
    try:
        yield
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise LookonceError(f"{path} is corrupt: {cause.rstrip('.')}. Copy the run again.") from error


def restore_network(checkpoint: Checkpoint, source: str | os.PathLike[str], size: Size | None = None) -> Network:
    """The detector that `checkpoint`, read from `source`, holds, in eval mode. Nothing is downloaded."""
    identity = checkpoint.identity
    if identity.task != "detect":
        raise LookonceError(
            f"{source} is a pretrained classifier, not a detector. Run `lookonce train DATA --init {source}` first."
        )
    architecture = identity.architecture
    if size not in (None, identity.size) and architecture.family == "yolov1":
        raise LookonceError(
            f"{architecture.name}'s grid is tied to the size that it was trained at, "
            f"{identity.size[0]}x{identity.size[1]}. Leave out --size."
        )
    network = build_network(architecture, identity.class_names, size or identity.size)
    with reporting_damage(source):
        network.load_state_dict(checkpoint.part("weights"))
    return network.eval()


def load_network(source: str | os.PathLike[str], size: Size | None = None) -> Network:
    """A run's detector as a PyTorch module in eval mode. `network.spec` describes its input and output."""
    return restore_network(read_checkpoint(source), source, size)
