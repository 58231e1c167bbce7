"""From someone's ONNX file to a `Candidate` for a bundle."""

from __future__ import annotations

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from lookonce.errors import LookonceError
from lookonce.postprocess import Floats
from lookonce.spec import Precision
from lookonce_export import graph as graphs
from lookonce_export.class_names import checked_names, read_names
from lookonce_export.foreign.evidence import Evidence, gather
from lookonce_export.foreign.families import Family
from lookonce_export.foreign.original import Original, refuse_unsupported
from lookonce_export.foreign.quantised import float_graph, int8_graph, is_quantised
from lookonce_export.foreign.reading import Metadata, read_model
from lookonce_export.foreign.recognition import recognise
from lookonce_export.foreign.standard import is_fp16, standardise
from lookonce_export.package import Candidate
from lookonce_export.tidy import tidy

log = logging.getLogger(__name__)

_IMAGENET_MEAN = np.array((0.485, 0.456, 0.406), np.float32).reshape(1, 3, 1, 1)
_IMAGENET_DEVIATION = np.array((0.229, 0.224, 0.225), np.float32).reshape(1, 3, 1, 1)


def import_onnx(
    path: Path, family: Family | None, classes: tuple[str, ...] | None, size: tuple[int, int] | None
) -> Candidate:
    """Read, recognise and standardise a file. The arguments are `export`'s."""
    name = str(path)
    model = read_model(path)
    metadata = Metadata.of(model)
    refuse_unsupported(name, model, metadata)
    original = Original.open(name, model, metadata, size)
    precision: Precision = "int8" if is_quantised(model) else "fp16" if is_fp16(model) else "fp32"

    standard = standardise(name, model, original)
    floating = float_graph(standard) if precision == "int8" else standard
    evidence = gather(floating, metadata, original.size, original.fixed_batch or 1)
    family = recognise(name, evidence, family)
    if size not in (None, original.size):
        raise LookonceError(
            f"{name} has a fixed input of {original.size[0]}x{original.size[1]}, which --size cannot change. "
            f"Leave --size out, or export the model again:\n  {family.exporter.at_size(size)}"
        )
    spec = family.spec(evidence, _class_names(path, family, evidence, classes))

    # YOLOv7 does not train the class score of a single class, and takes the objectness alone.
    objectness_alone = family.name == "yolov7" and spec.num_classes == 1
    normalised = family.pixels == "imagenet"
    if objectness_alone:
        spec = replace(spec, output=replace(spec.output, objectness=False))
    for graph in [floating] if floating is standard else [floating, standard]:
        if objectness_alone:
            _drop_last_value(graph)
        if normalised:
            _normalise_input(graph)

    def reference(batch: Floats) -> Floats:
        output = original((batch - _IMAGENET_MEAN) / _IMAGENET_DEVIATION if normalised else batch)
        return output[..., :-1] if objectness_alone else output

    origin = {
        "family": family.name,
        "source": path.name,
        "source_sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
    }
    if metadata.licence:
        origin["licence"] = metadata.licence
    if original.fixed_batch:
        origin["reexport"] = f"Export the model again: `{family.exporter.with_batches(original.size)}`."
    quantised = int8_graph(standard) if precision == "int8" else None
    return Candidate(floating, spec, reference, precision, original.fixed_batch, quantised, origin)


def _class_names(path: Path, family: Family, evidence: Evidence, given: tuple[str, ...] | None) -> tuple[str, ...]:
    count, labels = family.num_classes(evidence), path.with_name("labels.txt")
    if given is not None:
        return checked_names(given, count, evidence.metadata.class_names, path)
    if evidence.metadata.class_names:
        return evidence.metadata.class_names
    if family.name.startswith("deepstream") and labels.is_file() and len(names := read_names(labels)) == count:
        log.info("Class names come from %s.", labels)
        return names
    if count is None:
        raise LookonceError(f"{path} does not say how many classes it has. Name them with --classes FILE, one a line.")
    log.warning("%s does not name its %d classes, so they are numbered. Name them with --classes FILE.", path, count)
    return tuple(map(str, range(count)))


def _drop_last_value(model: ModelProto) -> None:
    graph = model.graph
    bounds = {"lookonce/start": 0, "lookonce/end": -1, "lookonce/axis": 2}
    graph.initializer.extend(numpy_helper.from_array(np.array([value], np.int64), key) for key, value in bounds.items())
    graph.node.append(helper.make_node("Slice", [graphs.OUTPUT, *bounds], ["lookonce/kept"]))
    graph.output[0].name = "lookonce/kept"
    graph.output[0].type.tensor_type.shape.dim[2].dim_value -= 1
    tidy(model)


def _normalise_input(model: ModelProto) -> None:
    graph = model.graph
    constants = {"lookonce/mean": _IMAGENET_MEAN, "lookonce/deviation": _IMAGENET_DEVIATION}
    graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in constants.items())
    graph.node.append(helper.make_node("Sub", ["lookonce/pixels", "lookonce/mean"], ["lookonce/centred"]))
    graph.node.append(helper.make_node("Div", ["lookonce/centred", "lookonce/deviation"], [graphs.INPUT]))
    graph.input[0].name = "lookonce/pixels"
    tidy(model)
