"""Makes a bundle from a training run, someone's ONNX file or darknet weights."""

from __future__ import annotations

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from lookonce import atomic
from lookonce.bundle import PROBE, Bundle
from lookonce.errors import InvalidValueError, LookonceError
from lookonce.progress import Progress, silent
from lookonce.spec import MAX_INPUT_SIDE, require_choice, require_whole
from lookonce_export.class_names import ClassNames, checked_names, read_names
from lookonce_export.foreign.families import FAMILIES
from lookonce_export.foreign.importer import import_onnx
from lookonce_export.package import Candidate, write_bundle
from lookonce_export.tidy import tidy

DARKNET_FAMILIES = ("yolov1-darknet", "yolov1-tiny")

_TRACING_PACKAGES = ("torch", "onnxscript")


def export(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    family: str | None = None,
    classes: ClassNames | None = None,
    size: int | tuple[int, int] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Bundle:
    """Write a bundle with FP32 and FP16 graphs, each checked against the model that it came from.

    Args:
        source: A run's folder or checkpoint, an ONNX file, or darknet's `.weights`. ONNX files need no torch.
        out: The bundle's folder. It appears whole or not at all.
        family: How to read an ONNX file that could be read in two ways, or which network `.weights` are for.
        classes: The class names in order, or a file of them: one a line, or a dataset's YAML.
        size: The input's side or (height, width), where the model can take several.
        overwrite: Whether to replace a bundle at `out`.

    Raises:
        LookonceError: If the model is not a detector that lookonce can read in exactly one way.
    """
    source, out = Path(source), Path(out)
    families = {known.name: known for known in FAMILIES}
    if family is not None:
        require_choice("--family", family, (*families, *DARKNET_FAMILIES))
    size = (size, size) if isinstance(size, int) else size
    if size is not None:
        size = size[0], size[1]
        for side in size:
            require_whole("A side of --size", side, 1, MAX_INPUT_SIDE)
    if not source.exists():
        raise LookonceError(f"{source} does not exist; expected a run's folder, an ONNX file or darknet's .weights.")
    atomic.require_vacant(out, marker=PROBE, overwrite=overwrite)
    for given in source, classes:
        if isinstance(given, str | os.PathLike) and Path(given).resolve().is_relative_to(out.resolve()):
            raise LookonceError(f"{given} lies in {out}, so replacing that would delete it. Choose another --out.")
    names = None if classes is None else read_names(classes)

    progress("Reading the model", 0, 1)
    if source.is_dir() or source.suffix.lower() == ".safetensors":
        candidate = _from_run(source, family, names, size)
    elif source.suffix.lower() == ".weights":
        candidate = _from_darknet(source, family, names, size)
    elif family in DARKNET_FAMILIES:
        raise InvalidValueError(f"--family {family} is for darknet's .weights files, and {source} is not one.")
    else:
        candidate = import_onnx(source, families.get(family or ""), names, size)
    return write_bundle(candidate, out, overwrite=overwrite, progress=progress)


def _from_run(run: Path, family: str | None, names: tuple[str, ...] | None, size: tuple[int, int] | None) -> Candidate:
    if family is not None:
        raise InvalidValueError(f"{run} is read as a lookonce run, which describes itself. Leave --family out.")
    if run.is_dir() and not any(run.glob("*.safetensors")):
        found = min([*run.glob("*.onnx"), *run.glob("weights/*.onnx")], default=None)
        advice = f"For an ONNX model, name the file: {found}" if found else "Make one with `lookonce train`."
        raise LookonceError(f"{run} has no .safetensors checkpoint; expected a run's folder. {advice}")
    _require_torch(run)
    from lookonce_export.trace import trace_checkpoint

    traced = trace_checkpoint(run, size)
    tidy(traced.model)
    spec = traced.spec
    if names is not None:
        spec = replace(spec, class_names=checked_names(names, spec.num_classes, spec.class_names, run))
    return Candidate(traced.model, spec, traced.reference, origin=traced.origin, accuracy=traced.accuracy)


def _from_darknet(
    path: Path, family: str | None, names: tuple[str, ...] | None, size: tuple[int, int] | None
) -> Candidate:
    if family is None or family not in DARKNET_FAMILIES:
        raise LookonceError(
            f"{path} holds darknet weights, which do not say their network. Give --family "
            f"{' or --family '.join(DARKNET_FAMILIES)}. Later darknet models (YOLOv2 to v4) are not supported."
        )
    _require_torch(path)
    from lookonce_export.trace import trace_darknet

    traced = trace_darknet(path, family, names)
    if size not in (None, traced.spec.input_shape[1:]):
        height, width = traced.spec.input_shape[1:]
        raise LookonceError(f"{family}'s fully connected layers fix its input at {height}x{width}. Leave --size out.")
    tidy(traced.model)
    return Candidate(traced.model, traced.spec, traced.reference, origin=traced.origin, accuracy=traced.accuracy)


def _require_torch(source: Path) -> None:
    if missing := [name for name in _TRACING_PACKAGES if not find_spec(name)]:
        raise LookonceError(
            f"Exporting {source} needs {', '.join(missing)}. In lookonce's folder, run `pip install '.[train]'`; "
            "or export on the machine that trained it, and copy the bundle here."
        )
