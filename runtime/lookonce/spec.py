"""The one description of a model: how pixels become its input, and how its output becomes boxes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from lookonce.errors import InvalidValueError

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

Resize = Literal["stretch", "letterbox"]
Align = Literal["center", "top_left"]
Rounding = Literal["nearest", "down"]
Channels = Literal["rgb", "bgr"]
Layout = Literal["columns", "rows", "labelled", "cells"]
BoxCoding = Literal["cxcywh", "xyxy", "stride_exp", "cell_sqrt"]

MAX_INPUT_SIDE = 8192
MAX_CLASSES = 10_000
MAX_SCORES = 2**28  # boxes × classes: the kernels number every score with an int


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidValueError(message)


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a `value` that is none of `choices`."""
    _require(value in choices, f"{name} is {value!r}; expected one of {', '.join(map(str, choices))}.")


def require_whole(name: str, value: Any, low: int, high: int) -> None:
    """Refuse a `value` that is not an integer from `low` to `high`."""
    fits = hasattr(value, "__index__") and not isinstance(value, bool) and low <= value <= high
    _require(fits, f"{name} is {value!r}; expected a whole number from {low} to {high:,}.")


def require_fraction(name: str, value: Any) -> None:
    """Refuse a `value` that is not a number from 0 to 1."""
    fits = hasattr(value, "__float__") and 0 <= value <= 1
    _require(fits, f"{name} is {value!r}; expected a number from 0 to 1.")


def parse_precision(precision: str) -> Precision | None:
    """A precision by its name, or None for `auto`."""
    require_choice("precision", precision, ("auto", *PRECISIONS))
    return next((known for known in PRECISIONS if known == precision), None)


@dataclass(frozen=True)
class InputSpec:
    """How a frame becomes the (3, height, width) input. Any mean and deviation belong in the graph."""

    height: int
    width: int
    resize: Resize = "letterbox"
    align: Align = "center"  # centred, an odd pixel of padding goes to the bottom or right
    rounding: Rounding = "nearest"  # of the letterboxed picture's size
    pad_value: int = 114  # a grey level, before `scale`
    channels: Channels = "rgb"
    scale: float = 1 / 255

    def __post_init__(self) -> None:
        require_whole("The input's height", self.height, 1, MAX_INPUT_SIDE)
        require_whole("The input's width", self.width, 1, MAX_INPUT_SIDE)
        require_whole("pad_value", self.pad_value, 0, 255)
        require_choice("resize", self.resize, get_args(Resize))
        require_choice("align", self.align, get_args(Align))
        require_choice("rounding", self.rounding, get_args(Rounding))
        require_choice("channels", self.channels, get_args(Channels))
        _require(0 < self.scale <= 256, f"scale is {self.scale!r}; expected a number above 0, up to 256.")


@dataclass(frozen=True)
class OutputSpec:
    """How one picture's output tensor holds N boxes of C classes. Scores come with their sigmoid applied.

    `layout`:
      columns   (4 + C, N), or (5 + C, N) with `objectness`: box, objectness, class scores
      rows      (N, 4 + C), or (N, 5 + C) likewise
      labelled  (N, 6): box, score, class
      cells     (S, S, 5B + C), YOLOv1's: B × (box, confidence), then the cell's class probabilities.
                Both factors of a score are clamped to [0, 1].

    `box`:
      cxcywh, xyxy  in the input's pixels
      stride_exp    centre = (raw + cell) × stride, size = exp(raw) × stride; a row-major grid a stride
      cell_sqrt     centre = (raw + cell) / S, size = raw², as fractions of the input; goes with `cells`
    """

    layout: Layout
    num_boxes: int
    box: BoxCoding = "cxcywh"
    objectness: bool = False  # score = objectness × class score
    strides: tuple[int, ...] = ()  # for stride_exp
    grid: int = 0  # S, for cells; B is num_boxes / S²
    nms: bool = True  # False for end-to-end heads, which are only thresholded

    def __post_init__(self) -> None:
        require_choice("layout", self.layout, get_args(Layout))
        require_choice("box", self.box, get_args(BoxCoding))
        require_choice("objectness", self.objectness, (False, True))
        require_choice("nms", self.nms, (False, True))
        require_whole("num_boxes", self.num_boxes, 1, MAX_SCORES)
        for stride in self.strides:
            require_whole("A stride", stride, 1, MAX_INPUT_SIDE)
        is_cells = self.layout == "cells"
        _require(is_cells == (self.box == "cell_sqrt"), "The cells layout and cell_sqrt boxes go together.")
        if is_cells:
            require_whole("grid", self.grid, 1, MAX_INPUT_SIDE)
            _require(self.objectness, "The cells layout has a confidence a box: set objectness.")
            _require(self.num_boxes % self.grid**2 == 0, "num_boxes must be a multiple of the grid's cells.")
        _require(not (self.layout == "labelled" and self.objectness), "The labelled layout has no objectness.")

    @property
    def boxes_per_cell(self) -> int:
        """YOLOv1's B."""
        return self.num_boxes // self.grid**2


@dataclass(frozen=True)
class ModelSpec:
    """Everything about a model but its weights. `score`, `iou` and `multi_label` are its defaults."""

    input: InputSpec
    output: OutputSpec
    class_names: tuple[str, ...]
    score: float = 0.25
    iou: float = 0.5
    multi_label: bool = False

    def __post_init__(self) -> None:
        require_whole("The number of classes", self.num_classes, 1, MAX_CLASSES)
        _require(all(isinstance(name, str) for name in self.class_names), "Class names must be text.")
        require_whole("Boxes × classes", self.output.num_boxes * self.num_classes, 1, MAX_SCORES)
        require_fraction("score", self.score)
        require_fraction("iou", self.iou)
        require_choice("multi_label", self.multi_label, (False, True))
        if self.output.box == "stride_exp":
            cells = sum(rows * columns for rows, columns in self.grids)
            _require(
                cells == self.output.num_boxes,
                f"Strides {self.output.strides} give {cells} boxes at this size, not {self.output.num_boxes}.",
            )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def grids(self) -> list[tuple[int, int]]:
        """(rows, columns) at each of the output's strides."""
        return [(-(-self.input.height // s), -(-self.input.width // s)) for s in self.output.strides]

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """One picture's input tensor."""
        return 3, self.input.height, self.input.width

    @property
    def output_shape(self) -> tuple[int, ...]:
        """One picture's output tensor."""
        output = self.output
        if output.layout == "cells":
            return output.grid, output.grid, 5 * output.boxes_per_cell + self.num_classes
        values = 6 if output.layout == "labelled" else 4 + output.objectness + self.num_classes
        return (values, output.num_boxes) if output.layout == "columns" else (output.num_boxes, values)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Any) -> ModelSpec:
        """The inverse of `to_json`. Anything else raises `InvalidValueError`."""
        try:
            _require(not isinstance(stored["class_names"], str), "class_names must be a list.")
            parts = {
                "input": InputSpec(**stored["input"]),
                "output": OutputSpec(**{**stored["output"], "strides": tuple(stored["output"]["strides"])}),
                "class_names": tuple(stored["class_names"]),
            }
            return cls(**{**stored, **parts})
        except (KeyError, TypeError) as error:
            raise InvalidValueError(f"The model's description is malformed ({error!r}).") from error
