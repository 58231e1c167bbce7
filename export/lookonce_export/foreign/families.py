"""The model families that `export` knows: each one's preprocessing, layout, and signature in a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from lookonce.postprocess import Floats
from lookonce.spec import BoxCoding, InputSpec, Layout, ModelSpec, OutputSpec
from lookonce_export.foreign.evidence import ARITHMETIC_OPS, Evidence

Pixels = Literal["unit", "raw", "imagenet"]
PIXELS: dict[Pixels, str] = {
    "unit": "RGB, 0-1, centred",
    "raw": "BGR, 0-255, top left",
    "imagenet": "RGB, ImageNet-normalised, top left",
}


@dataclass(frozen=True)
class Exporter:
    """How a family's own tool exports a model. `{height}` and `{width}` stand for the size."""

    command: str
    size: str
    dynamic_batch: str

    def at_size(self, size: tuple[int, int]) -> str:
        return f"{self.command} {self.size.format(height=size[0], width=size[1])}"

    def with_batches(self, size: tuple[int, int]) -> str:
        return f"{self.command} {self.dynamic_batch} {self.size.format(height=size[0], width=size[1])}"


@dataclass(frozen=True)
class Family:
    """One way to read a file."""

    name: str  # the value of --family
    title: str
    exporter: Exporter
    is_marked: Callable[[Evidence], bool]  # whether a file that fits the layout also bears this family's signature
    layout: Layout
    box: BoxCoding = "cxcywh"
    objectness: bool = False
    nms: bool = True
    pixels: Pixels = "unit"
    iou: float = 0.45  # its own tool's default

    def rows(self, evidence: Evidence) -> Floats:
        """The output as a row a box."""
        return evidence.output.T if self.layout == "columns" else evidence.output

    def num_classes(self, evidence: Evidence) -> int | None:
        """None where only a list of names can tell."""
        if self.layout != "labelled":
            return int(self.rows(evidence).shape[1] - 4 - self.objectness)
        return len(evidence.metadata.class_names or ()) or evidence.reduced_classes

    def spec(self, evidence: Evidence, class_names: tuple[str, ...]) -> ModelSpec:
        source = InputSpec(*evidence.size)
        if self.pixels != "unit":
            source = replace(source, align="top_left", rounding="down")
        if self.pixels == "raw":
            source = replace(source, channels="bgr", scale=1.0)
        boxes = len(self.rows(evidence))
        strides = evidence.strides(boxes) if self.box == "stride_exp" else ()
        output = OutputSpec(self.layout, boxes, self.box, self.objectness, strides, nms=self.nms)
        return ModelSpec(source, output, class_names, iou=self.iou)


def _has_exp(evidence: Evidence) -> bool:
    """Of these families, only YOLOX decodes a box's size with exp()."""
    return "Exp" in evidence.decoding_ops


def _has_anchors(evidence: Evidence) -> bool:
    return bool(evidence.strides(len(evidence.output), anchors=3)) and not _has_exp(evidence)


def _is_yolov5(evidence: Evidence) -> bool:
    if evidence.metadata.class_names:
        return _has_anchors(evidence) or (bool(evidence.metadata.stride) and not _has_exp(evidence))
    # With several classes, v7 is read exactly as v5 is. With one, only metadata tells them apart.
    return _has_anchors(evidence) and evidence.output.shape[1] == 6


def _is_yolov7(evidence: Evidence) -> bool:
    return _has_anchors(evidence) and not evidence.metadata.class_names


def _is_yolov8(evidence: Evidence) -> bool:
    on_grid = bool(evidence.strides(evidence.output.shape[1])) and not _has_exp(evidence)
    return evidence.metadata.task == "detect" or on_grid


def _is_yolov8_transposed(evidence: Evidence) -> bool:
    return evidence.metadata.task == "detect" and bool(evidence.strides(len(evidence.output)))


def _is_end_to_end(evidence: Evidence) -> bool:
    return evidence.metadata.end_to_end or ("TopK" in evidence.decoding_ops and not _has_exp(evidence))


def _takes_raw_pixels(evidence: Evidence) -> bool:
    return evidence.suits_raw_pixels and not evidence.own_preprocessing


def _is_yolox(evidence: Evidence) -> bool:
    """Boxes as fractions of the picture are small too, but they are computed, and are not negative."""
    computed = bool(evidence.decoding_ops & ARITHMETIC_OPS)
    return _takes_raw_pixels(evidence) and (not computed or evidence.output[:, :4].min() < 0)


def _is_decoded_yolox(evidence: Evidence) -> bool:
    return _takes_raw_pixels(evidence) and _has_exp(evidence) and bool(evidence.strides(len(evidence.output)))


def _is_deepstream(evidence: Evidence) -> bool:
    """It also exports PP-YOLOE, YOLO-NAS and more, in the same layout but with other preprocessing."""
    is_ours = _has_anchors(evidence) or (evidence.numbered_modules and not _has_exp(evidence))
    return is_ours and "ArgMax" in evidence.decoding_ops and not evidence.one_to_one_head


def _is_deepstream_yolov10(evidence: Evidence) -> bool:
    return "ArgMax" in evidence.decoding_ops and evidence.one_to_one_head


_ULTRALYTICS = Exporter("yolo export model=best.pt format=onnx", "imgsz={height},{width}", "dynamic=True")
_ULTRALYTICS_END_TO_END = replace(_ULTRALYTICS, command=f"{_ULTRALYTICS.command} nms=False")
_V5 = Exporter("python export.py --weights best.pt --include onnx", "--imgsz {height} {width}", "--dynamic")
_V7 = Exporter("python export.py --weights best.pt --grid", "--img-size {height} {width}", "--dynamic-batch")
_YOLOX = Exporter("python tools/export_onnx.py -f EXP.py -c best.pth", 'test_size "({height},{width})"', "--dynamic")
_DEEPSTREAM = Exporter("python export_MODEL.py -w best.pt", "-s {height} {width}", "--dynamic")
_DEEPSTREAM_YOLOX = Exporter(
    "python export_yolox.py -w best.pth -c EXP.py", "# with input_size = ({width}, {height}) in EXP.py", "--dynamic"
)

_YOLOX_FAMILIES = (
    Family("yolox", "YOLOX", _YOLOX, _is_yolox, "rows", "stride_exp", objectness=True, pixels="raw"),
    Family("yolox-decoded", "YOLOX, decoded", _YOLOX, _is_decoded_yolox, "rows", objectness=True, pixels="raw"),
    Family(
        "deepstream-yolox", "DeepStream-Yolo's YOLOX", _DEEPSTREAM_YOLOX, _is_decoded_yolox, "labelled", "xyxy",
        pixels="raw",
    ),
)  # fmt: skip

FAMILIES = (
    Family("yolov5", "YOLOv5", _V5, _is_yolov5, "rows", objectness=True),
    Family("yolov7", "YOLOv7", _V7, _is_yolov7, "rows", objectness=True),
    Family("yolov8", "YOLOv8 to YOLO26", _ULTRALYTICS, _is_yolov8, "columns", iou=0.7),
    Family("yolov8-transposed", "YOLOv8 to YOLO26, a row a box", _ULTRALYTICS, _is_yolov8_transposed, "rows", iou=0.7),
    Family(
        "end2end", "YOLOv10 or YOLO26, end-to-end", _ULTRALYTICS_END_TO_END, _is_end_to_end, "labelled", "xyxy",
        nms=False,
    ),
    Family("deepstream", "DeepStream-Yolo's YOLOv5 to YOLO11", _DEEPSTREAM, _is_deepstream, "labelled", "xyxy"),
    Family(
        "deepstream-yolov10", "DeepStream-Yolo's YOLOv10, with no NMS", _DEEPSTREAM, _is_deepstream_yolov10,
        "labelled", "xyxy", nms=False,
    ),
    *_YOLOX_FAMILIES,
    # The graph is the same, and large first-layer weights could also mean a fork's own scaling: never recognised.
    *(
        replace(
            family, name=f"{family.name}-legacy", title=f"{family.title}, weights from before August 2021",
            pixels="imagenet", is_marked=lambda _: False,
        )
        for family in _YOLOX_FAMILIES
    ),
)  # fmt: skip
