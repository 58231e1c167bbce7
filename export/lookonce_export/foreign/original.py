"""A foreign model as its maker wrote it: what it takes, what it gives, and whether it is a detector at all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from lookonce.bundle import MAX_BATCH
from lookonce.cpu import open_session
from lookonce.errors import LookonceError
from lookonce.postprocess import Floats
from lookonce.spec import InputSpec, require_whole
from lookonce_export.foreign.reading import Metadata, export_commands
from lookonce_export.scenes import scenes

_USUAL_STRIDE = 32
_BATCH_NOISE = 1e-4
_NEWEST_IR = 10  # later versions add only element types, yet ONNX Runtime refuses a number that it does not know
_TASKS = {"segment": "a segmentation", "pose": "a pose", "obb": "an oriented-box", "classify": "a classifier"}


def other_head(name: str, task: str) -> LookonceError:
    kind = _TASKS.get(task, f"a {task!r}")
    return LookonceError(
        f"{name} has {kind} head; expected a detector of upright boxes. Train and export one:"
        "\n  yolo detect train model=yolo11n.pt data=data.yaml\n  yolo export model=best.pt format=onnx"
    )


def refuse_unsupported(name: str, model: ModelProto, metadata: Metadata) -> None:
    """Refuse what the metadata and the operators already rule out."""
    if metadata.task not in (None, "detect"):
        raise other_head(name, str(metadata.task))
    for node in model.graph.node:
        op = node.op_type
        if op == "NonMaxSuppression" or "nms" in op.lower():
            found = f"has NMS inside ({op}), but lookonce does NMS itself. Export it with no nms=True or --end2end"
        elif op == "GridSample":
            found = "is a DETR (it samples features with GridSample), not a YOLO. Export a YOLO detector"
        elif op.startswith(("QLinear", "DynamicQuantize")) or op.endswith("Integer"):
            found = f"is quantised with {op}, which TensorRT lacks. `lookonce calibrate` takes the float model"
        elif node.domain not in ("", "ai.onnx"):
            found = f"uses {node.domain}'s {op}, which is not standard ONNX. Export it with no plugin or optimiser"
        else:
            continue
        raise LookonceError(f"{name} {found}:{export_commands()}")
    for node in model.graph.node:
        if any(found.HasField("g") for found in node.attribute):
            raise LookonceError(
                f"{name} has control flow ({node.op_type}), which a CUDA graph cannot hold. "
                f"Export it at a fixed size:{export_commands()}"
            )


@dataclass(frozen=True)
class Original:
    """Runs the file as it came, as the reference for every graph that is made from it."""

    session: Any
    output_name: str
    size: tuple[int, int]  # height, width
    fixed_batch: int | None
    output_shape: tuple[int, ...]  # of one picture

    def __call__(self, batch: Floats) -> Floats:
        return np.asarray(_run(self.session, batch)[self.output_name], np.float32)

    @classmethod
    def open(cls, name: str, model: ModelProto, metadata: Metadata, size: tuple[int, int] | None) -> Original:
        """`size` sets the sides that the file leaves open; the caller checks it against fixed ones."""
        batch, height, width = _input_dimensions(name, model)
        fixed_size = bool(height and width)
        if not fixed_size:
            open_height, open_width = _open_size(name, metadata, size)
            height, width = height or open_height, width or open_width
        require_whole(f"The batch of {name}", batch, 0, MAX_BATCH)
        pictures = scenes(InputSpec(height, width), batch or 2)

        model.ir_version = min(model.ir_version, _NEWEST_IR)
        try:
            session = open_session(model.SerializeToString())
            outputs = _run(session, pictures[: batch or 1])
        except Exception as error:  # ONNX Runtime's errors share no base class
            advice = "" if fixed_size else "Try the --size that it was exported at. "
            raise LookonceError(
                f"{name} does not run at {height}x{width}: {str(error).strip()}\n"
                f"{advice}It may be damaged, or too new for this ONNX Runtime. "
                f"Export it again, adding opset=17 or --opset 17:{export_commands()}"
            ) from error
        output_name = _detections(name, outputs, batch or 1)
        shape = outputs[output_name].shape[1:]
        if not batch and not _takes_batches(session, pictures, output_name, shape):
            batch = 1
        return cls(session, output_name, (height, width), batch or None, shape)


def _run(session: Any, batch: Floats) -> dict[str, NDArray[Any]]:
    import onnxruntime

    (source,) = session.get_inputs()
    feed = {source.name: batch.astype(np.float16 if source.type == "tensor(float16)" else np.float32)}
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4  # a failure is also raised, and is told in our own words
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, map(np.asarray, session.run(names, feed, quiet)), strict=True))


def _takes_batches(session: Any, pictures: Floats, output_name: str, shape: tuple[int, ...]) -> bool:
    """Some exporters name the batch axis, and still trace a 1 into the graph's reshapes or indices.

    A traced index keeps the right shape, but gives the second picture the first one's boxes.
    """
    try:
        mixed, alike = (_run(session, pictures[order])[output_name] for order in ([0, 1], [1, 1]))
    except Exception:
        return False
    return mixed.shape == (2, *shape) and np.allclose(mixed[1], alike[1], atol=_BATCH_NOISE, equal_nan=True)


def _input_dimensions(name: str, model: ModelProto) -> tuple[int, int, int]:
    """Batch, height and width, with 0 for each that is dynamic."""
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value.type.tensor_type for value in model.graph.input if value.name not in stored]
    shapes = [[max(dimension.dim_value, 0) for dimension in tensor.shape.dim] for tensor in inputs]
    is_float = len(inputs) == 1 and inputs[0].elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    if not is_float or len(shapes[0]) != 4 or shapes[0][1] not in (0, 3) or shapes[0][3] == 3:
        elements = {number: word.lower() for word, number in TensorProto.DataType.items()}
        found = " and ".join(
            f"{elements.get(tensor.elem_type)} {[size or '?' for size in shape]}"
            for tensor, shape in zip(inputs, shapes, strict=True)
        )
        raise LookonceError(
            f"{name} takes {found or 'no input'}; expected one float input of [batch, 3, height, width]. "
            f"Export it with no preprocessing added:{export_commands()}"
        )
    return shapes[0][0], shapes[0][2], shapes[0][3]


def _open_size(name: str, metadata: Metadata, size: tuple[int, int] | None) -> tuple[int, int]:
    size = size or metadata.size
    if size is None:
        raise LookonceError(
            f"{name} takes pictures of any size, and does not say which it was trained at. "
            "Give that with --size, such as --size 640 or --size 384x640."
        )
    stride = metadata.stride or _USUAL_STRIDE
    if any(side % stride for side in size):
        height, width = (-(-side // stride) * stride for side in size)
        raise LookonceError(
            f"The size is {size[0]}x{size[1]}, but {name} needs multiples of {stride}. Use --size {height}x{width}."
        )
    return size


def _detections(name: str, outputs: dict[str, NDArray[Any]], batch: int) -> str:
    """The output that holds the boxes. Older YOLOv5 and v7 exports give their raw 5-D maps beside it."""
    ranks = sorted(value.ndim for value in outputs.values())
    tables = [key for key, value in outputs.items() if value.ndim == 3 and len(value) == batch and value.size]
    if len(tables) == 1 and set(ranks[1:]) <= {5}:
        return tables[0]
    if ranks == [3, 4]:
        raise other_head(name, "segment")
    if set(ranks) == {2} and len(next(iter(outputs.values()))) == batch:
        raise other_head(name, "classify")
    shapes = ", ".join(str(list(value.shape)) for value in outputs.values())
    found = "raw anchor maps, which cannot be decoded without their anchors" if ranks[0] >= 4 else "no YOLO's layout"
    raise LookonceError(
        f"{name} gives {shapes}: {found}. Expected one output of decoded boxes. Export it so:{export_commands()}"
    )
