"""The bundle: the folder of ONNX graphs, with their description, that users copy to a device."""

from __future__ import annotations

import hashlib
import io
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce import atomic
from lookonce.errors import LookonceError
from lookonce.spec import PRECISIONS, ModelSpec, Precision, require_whole

FORMAT_VERSION = 1
MANIFEST = "model.json"
PROBE = "probe.npz"
MAX_MANIFEST_BYTES = 16 * 2**20
MAX_BATCH = 256

_FILES = (PROBE, *(f"{precision}.onnx" for precision in PRECISIONS))
_MEND = "Copy the bundle again, or make it anew with `lookonce export`."


@dataclass(frozen=True)
class Bundle:
    """An opened bundle. Each graph has one input and one output, as `spec` describes them, after a batch axis."""

    path: Path
    spec: ModelSpec
    checksums: Mapping[str, str]  # file name → SHA-256
    fixed_batch: int | None = None  # None: the graphs take any batch
    origin: Mapping[str, Any] = field(default_factory=dict)  # family, source file's name and the like
    accuracy: Mapping[str, Any] = field(default_factory=dict)  # precision → what was measured
    calibration: Mapping[str, Any] = field(default_factory=dict)  # the INT8 report, with `within_budget`

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Bundle:
        """Read a bundle's manifest. Its files are checked against their checksums as they are read."""
        folder = Path(path)
        manifest = folder / MANIFEST
        if not manifest.is_file():
            found = f"has no {MANIFEST}" if folder.is_dir() else "is a file" if folder.exists() else "does not exist"
            raise LookonceError(
                f"{folder} {found}; expected a bundle folder. Make one with `lookonce export RUN|FILE --out BUNDLE`."
            )
        try:
            require_whole("Its size in bytes", manifest.stat().st_size, 0, MAX_MANIFEST_BYTES)
            stored = json.loads(manifest.read_bytes(), parse_float=_finite, parse_constant=_finite)
            version = stored["format_version"]
            require_whole("format_version", version, 1, 2**31)
            if version <= FORMAT_VERSION:
                return cls._from_manifest(folder, stored)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            cause = f"{error} is missing." if isinstance(error, KeyError) else f"{str(error).rstrip('.')}."
            raise LookonceError(f"{manifest} is corrupt: {cause} {_MEND}") from error
        raise LookonceError(
            f"{folder} has format version {version}; this lookonce reads up to {FORMAT_VERSION}. Upgrade lookonce."
        )

    @classmethod
    def _from_manifest(cls, folder: Path, stored: dict[str, Any]) -> Bundle:
        checksums = dict(stored["checksums"])
        for name, checksum in checksums.items():
            if name not in _FILES or not re.fullmatch("[0-9a-f]{64}", checksum):
                raise ValueError(f"checksums has {name!r}; expected a SHA-256 for some of {', '.join(_FILES)}")
        for name in (PROBE, "fp32.onnx"):
            if name not in checksums:
                raise KeyError(f"The checksum of {name}")
        if stored["fixed_batch"] is not None:
            require_whole("fixed_batch", stored["fixed_batch"], 1, MAX_BATCH)
        notes = {key: dict(stored[key]) for key in ("origin", "accuracy", "calibration")}
        return cls(folder, ModelSpec.from_json(stored["spec"]), checksums, stored["fixed_batch"], **notes)

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        spec: ModelSpec,
        graphs: Mapping[Precision, bytes],
        probe: tuple[NDArray[np.float32], NDArray[np.float32]],
        *,
        fixed_batch: int | None = None,
        origin: Mapping[str, Any] | None = None,
        accuracy: Mapping[str, Any] | None = None,
        calibration: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> Bundle:
        """Write a whole bundle, or nothing. `probe` is an input and its FP32 output, each a batch of one."""
        packed = io.BytesIO()
        np.savez_compressed(packed, input=probe[0], output=probe[1])
        files = {f"{precision}.onnx": graph for precision, graph in graphs.items()}
        files[PROBE] = packed.getvalue()
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        with atomic.new_folder(Path(path), marker=PROBE, overwrite=overwrite) as draft:
            for name, content in files.items():
                atomic.write_file(draft / name, content)
            cls(draft, spec, checksums, fixed_batch, origin or {}, accuracy or {}, calibration or {})._save()
        return cls.open(path)

    def with_int8(self, graph: bytes, calibration: Mapping[str, Any], accuracy: Mapping[str, Any]) -> Bundle:
        """Add or replace the INT8 graph on disk. `accuracy` (precision → figures) joins what is there."""
        without = replace(
            self,
            checksums={name: value for name, value in self.checksums.items() if name != "int8.onnx"},
            accuracy={name: value for name, value in self.accuracy.items() if name != "int8"},
            calibration={},
        )
        # Two files cannot change at once, so the manifest forgets the old graph just before it goes.
        draft = self.path / ".int8.onnx.new"
        atomic.write_file(draft, graph)
        without._save()
        draft.replace(self.path / "int8.onnx")
        replace(
            without,
            checksums={**without.checksums, "int8.onnx": hashlib.sha256(graph).hexdigest()},
            accuracy={**without.accuracy, **accuracy},
            calibration=calibration,
        )._save()
        return Bundle.open(self.path)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        return tuple(precision for precision in PRECISIONS if f"{precision}.onnx" in self.checksums)

    def graph_checksum(self, precision: Precision) -> str:
        """The SHA-256 of a graph, or an error that says how to get that graph."""
        if precision not in self.precisions:
            advice = f"Run `lookonce calibrate {self.path} DATA`." if precision == "int8" else "Use fp32."
            raise LookonceError(f"{self.path} has no {precision} graph, only {', '.join(self.precisions)}. {advice}")
        return self.checksums[f"{precision}.onnx"]

    def read_graph(self, precision: Precision) -> bytes:
        """The serialised ONNX model."""
        return self._read(f"{precision}.onnx", self.graph_checksum(precision))

    def read_probe(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """A made-up input and the FP32 graph's output for it, each a batch of one."""
        with np.load(io.BytesIO(self._read(PROBE, self.checksums[PROBE]))) as arrays:
            return arrays["input"], arrays["output"]

    def _read(self, name: str, checksum: str) -> bytes:
        path = self.path / name
        if not path.is_file():
            raise LookonceError(f"{path} is missing. {_MEND}")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != checksum:
            raise LookonceError(f"{path} is corrupt: it does not match its checksum in {MANIFEST}. {_MEND}")
        return content

    def _save(self) -> None:
        manifest = {
            "format_version": FORMAT_VERSION,
            "spec": self.spec.to_json(),
            "fixed_batch": self.fixed_batch,
            "checksums": dict(self.checksums),
            "origin": dict(self.origin),
            "accuracy": dict(self.accuracy),
            "calibration": dict(self.calibration),
        }
        atomic.write_file(self.path / MANIFEST, json.dumps(manifest, indent=2, allow_nan=False).encode() + b"\n")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
