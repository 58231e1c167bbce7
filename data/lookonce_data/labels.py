"""From the boxes that a file states to a checked `Sample`. Every format goes through here."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from lookonce.errors import LookonceError
from lookonce.pictures import picture_size, read_picture
from lookonce_data.parsing import UnreadableError
from lookonce_data.samples import Problem, Sample, place

FAR_OUTSIDE = 0.05  # of the picture's side; less is clipped without a word
_PICTURE_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of a whole JPEG and a whole PNG


class Box(NamedTuple):
    """As written, and unchecked. A value that was not a number is NaN."""

    x1: float
    y1: float
    x2: float
    y2: float
    class_id: int
    at: int  # its position in the file, for `Labels.locate`
    difficult: bool = False
    crowd: bool = False
    area: float = math.nan


def _at_line(at: int) -> tuple[int | None, str]:
    return at, "the box"


@dataclass(frozen=True, slots=True)
class Labels:
    """What `file` says of one picture."""

    file: Path
    boxes: list[Box]
    in_fractions: bool = False  # of the picture's sides; else in pixels
    stated_size: tuple[float, float] | None = None  # (height, width)
    image_id: int | str | None = None
    locate: Callable[[int], tuple[int | None, str]] = _at_line  # `Box.at` → its line, and what to call it


@dataclass
class Findings:
    """What reading a dataset has turned up so far."""

    problems: list[Problem] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # of each kind of note
    examples: dict[str, object] = field(default_factory=dict)
    boxes_lost: list[Problem] = field(default_factory=list)  # those problems that are about one object
    near_misses: list[Problem] = field(default_factory=list)  # broken files of a format that was passed over

    def problem(self, file: Path, line: int | None, message: str) -> None:
        self.problems.append(Problem(file, line, message))

    def lose_box(self, file: Path, line: int | None, message: str) -> None:
        self.problem(file, line, message)
        self.boxes_lost.append(self.problems[-1])

    def note(self, kind: str, example: object) -> None:
        """Count something that was usable, but that the user may not expect."""
        self.counts[kind] += 1
        self.examples.setdefault(kind, example)

    def notes(self) -> list[str]:
        return [f"{kind}: {count:,}, such as {self.examples[kind]}" for kind, count in self.counts.items()]


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """A picture that has not been opened yet, with its labels or the way to read them."""

    picture: Path
    labels: Labels | Callable[[], Labels]
    unread_file: Path | None = None  # the one that calling `labels` reads


@dataclass(frozen=True)
class Contents:
    """What a format's reader gives."""

    format: str
    class_names: tuple[str, ...]
    splits: dict[str, list[Entry]]
    category_ids: tuple[int | str, ...] | None = None
    has_names: bool = True  # else the classes are called by their numbers

    @property
    def labelled(self) -> set[Path]:
        """The pictures that a file describes."""
        entries = (entry for entries in self.splits.values() for entry in entries)
        return {entry.picture for entry in entries if callable(entry.labels) or entry.labels.file != entry.picture}


UNLISTED = "Labelled pictures that no split lists"
CLIPPED = "Boxes that reach well outside their picture, and were clipped"
_STALE = "Pictures whose stated size is not their own, whose boxes were taken as written"
_TURNED = "Pictures that were labelled before their EXIF rotation, whose boxes were turned with them"


def load_sample(entry: Entry, findings: Findings) -> Sample | None:
    """The checked sample, or None if the picture or its whole label file is unusable."""
    try:
        height, width = picture_size(entry.picture)
        _require_whole(entry.picture)
    except LookonceError as error:
        findings.problem(entry.picture, None, str(error).removeprefix(f"{entry.picture} ").rstrip("."))
        return None
    try:
        labels = entry.labels if isinstance(entry.labels, Labels) else entry.labels()
    except UnreadableError as error:
        findings.problems.append(error.problem)  # as background, its objects would be taught as nothing
        return None

    boxes = labels.boxes if labels.in_fractions else _in_picture_pixels(entry.picture, labels, height, width, findings)
    x_scale, y_scale = (width, height) if labels.in_fractions else (1, 1)
    kept, corners = [], []
    for box in boxes:
        x1, y1, x2, y2 = box.x1 * x_scale, box.y1 * y_scale, box.x2 * x_scale, box.y2 * y_scale
        if not (0 <= x1 < x2 - 0.01 and x2 <= width and 0 <= y1 < y2 - 0.01 and y2 <= height):
            if fault := _fault(x1, y1, x2, y2, height, width):
                line, name = labels.locate(box.at)
                findings.lose_box(labels.file, line, f"{name} {fault}")
                continue
            if not _fit([(x1, y1, x2, y2)], height, width):
                findings.note(CLIPPED, labels.file)
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        kept.append(box)
        corners.append((x1, y1, x2, y2))
    return Sample(
        entry.picture,
        height,
        width,
        np.array(corners, np.float32).reshape(-1, 4).copy(),
        np.array([box.class_id for box in kept], np.int64),
        np.array([box.difficult for box in kept], bool),
        np.array([box.crowd for box in kept], bool),
        None if labels.image_id is None else np.array([box.area for box in kept], np.float64),
        labels.image_id,
    )


def _fault(x1: float, y1: float, x2: float, y2: float, height: int, width: int) -> str | None:
    if not math.isfinite(x1 + y1 + x2 + y2):
        return "lacks a coordinate, or has one that is not a number"
    if x2 < x1 or y2 < y1:
        return "has a negative width or height"
    if min(x2 - x1, y2 - y1) <= 0.01:
        return "has no area"
    if min(min(x2, width) - max(x1, 0), min(y2, height) - max(y1, 0)) <= 0.01:
        return f"lies outside the {width}×{height} picture"
    return None


def _fit(boxes: Iterable[tuple[float, ...]], height: float, width: float) -> bool:
    x_slack, y_slack = FAR_OUTSIDE * width, FAR_OUTSIDE * height
    return not any(
        box[0] < -x_slack or box[1] < -y_slack or box[2] > width + x_slack or box[3] > height + y_slack for box in boxes
    )


def _in_picture_pixels(picture: Path, labels: Labels, height: int, width: int, findings: Findings) -> list[Box]:
    """Boxes that are said to be in pixels, once it is clear which picture's pixels those are."""
    boxes = labels.boxes
    if boxes and min(height, width) > 8 and all(0 < box.x2 <= 1.001 and 0 < box.y2 <= 1.001 for box in boxes):
        fractional = [box for box in boxes if any(value % 1 > 0 for value in box[:4])]
        if fractional:
            line, name = labels.locate(fractional[0].at)
            raise LookonceError(
                f"{place(labels.file, line)}: {name} looks like fractions of the picture; this format expects pixels. "
                "Multiply the boxes by the picture's width and height."
            )
    stated = labels.stated_size
    if not boxes or stated is None or stated == (height, width) or not (stated[0] > 0 and stated[1] > 0):
        return boxes
    if stated == (width, height) and (orientation := _orientation(picture)) in (5, 6, 7, 8):
        if not _fit(boxes, *stated):
            return boxes
        findings.note(_TURNED, labels.file)
        return [_turned(box, orientation, height, width) for box in boxes]
    if _fit(boxes, *stated) and not _fit(boxes, height, width):
        raise LookonceError(
            f"{labels.file} has boxes for a picture of {stated[1]:g}×{stated[0]:g}, which do not fit {picture} at "
            f"{width}×{height}. It seems resized or turned since it was labelled: restore it, or scale the boxes."
        )
    findings.note(_STALE, labels.file)
    return boxes


def _orientation(picture: Path) -> int:
    with Image.open(picture) as image:
        return int(image.getexif().get(0x0112, 1))


def _turned(box: Box, orientation: int, height: int, width: int) -> Box:
    """A box on the stored pixels, as it lies on the upright picture of `height` and `width`."""
    x1, y1, x2, y2 = box.y1, box.x1, box.y2, box.x2
    if orientation in (6, 7):
        x1, x2 = width - x2, width - x1
    if orientation in (7, 8):
        y1, y2 = height - y2, height - y1
    return box._replace(x1=x1, y1=y1, x2=x2, y2=y2)


def _require_whole(picture: Path) -> None:
    """Refuse a picture that was cut short. Only those that lack their format's last bytes are decoded."""
    with picture.open("rb", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        if file.read().endswith(_PICTURE_ENDINGS):
            return
    read_picture(picture)
    if picture.suffix.lower() in (".jpg", ".jpeg", ".jfif"):
        try:  # some OpenCV builds fill a JPEG's missing rows with grey
            with Image.open(picture) as image:
                image.draft("L", (1, 1))
                image.load()
        except (OSError, ValueError, SyntaxError) as error:
            raise LookonceError("is cut short") from error
