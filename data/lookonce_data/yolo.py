"""YOLO: a text file a picture, with a row an object, in fractions of the picture's sides."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.spec import MAX_CLASSES
from lookonce_data.folders import UNSPLIT, Tree, key
from lookonce_data.labels import UNLISTED, Box, Contents, Entry, Findings, Labels
from lookonce_data.parsing import MAX_LABEL_BYTES, UnreadableError, read_lines, read_xml
from lookonce_data.yolo_config import Config, split_pictures
from lookonce_data.yolo_folders import (
    LabelFolders,
    check_label_folders,
    find_label_folders,
    label_name,
    namesakes,
    row_values,
)
from lookonce_data.yolo_names import class_names, config_above, require_one_order, stated_count

_SURELY_PIXELS = 2.0  # no fraction is this far outside its picture
_VISIBILITIES = {0, 1, 2}  # of a keypoint


def read_yolo(tree: Tree, config: Config | None, findings: Findings, *, anywhere: bool = True) -> Contents | None:
    """The YOLO dataset in `tree`, or None if no picture has a label file: in a usual place, unless `anywhere`."""
    splits = split_pictures(tree, config, findings)
    picture_folders = dict.fromkeys(picture.parent for pictures in splits.values() for picture in pictures)
    label_folders = find_label_folders(tree, map(tree.folder, picture_folders), anywhere)
    left_out = {folder.path for folder in namesakes(tree, label_folders)}
    label_folders = {pictures: labels for pictures, labels in label_folders.items() if pictures.path not in left_out}
    check_label_folders(label_folders, findings)
    for path in {picture.parent for picture in splits.get(UNSPLIT, ())}:  # a logo or a plot is not background
        steps = map(str.lower, path.parts[len(tree.root.parts) :])
        if tree.folder(path) not in label_folders and "images" not in steps:
            left_out.add(path)
    if left_out:
        splits = {name: [path for path in paths if path.parent not in left_out] for name, paths in splits.items()}

    files = _label_files(tree, label_folders, [picture for pictures in splits.values() for picture in pictures])
    if not any(files.values()):
        return None
    _note_unlisted(label_folders, files, findings)
    described = config or config_above(tree)
    rows = _Rows(MAX_CLASSES, has_keypoints=described is not None and "kpt_shape" in described.fields)
    own_names = class_names(tree, config)
    names = own_names or tuple(map(str, range(stated_count(described) or _count_classes(rows, files.values()))))
    require_one_order(names, label_folders.values(), findings)
    rows = replace(rows, num_classes=len(names))

    entries = {}
    for picture, file in files.items():
        if file:
            entries[picture] = Entry(picture, partial(rows.read, file, findings), file)
        elif _has_xml_objects(tree, picture):  # labelImg changes format at one click
            findings.problem(picture, None, "has an XML file but no YOLO label file")
        else:
            findings.note("Pictures with no label file, which count as background", picture)
            entries[picture] = Entry(picture, Labels(picture, []))
    by_split = {name: [entries[path] for path in paths if path in entries] for name, paths in splits.items()}
    return Contents("yolo", names, by_split, has_names=own_names is not None)


def _has_xml_objects(tree: Tree, picture: Path) -> bool:
    name = tree.folder(picture.parent).named(".xml").get(key(picture.stem))
    try:
        return name is not None and read_xml(picture.with_name(name)).find(".//object") is not None
    except UnreadableError:
        return True


def _label_files(tree: Tree, label_folders: LabelFolders, pictures: list[Path]) -> dict[Path, Path | None]:
    files: dict[Path, Path | None] = {}
    for picture in pictures:
        labels = label_folders.get(folder := tree.folder(picture.parent))
        name = labels and label_name(folder, labels, picture.name)
        files[picture] = labels.path / name if labels and name else None
    return files


def _note_unlisted(label_folders: LabelFolders, files: dict[Path, Path | None], findings: Findings) -> None:
    listed = Counter(picture.parent for picture in files)
    for pictures, labels in label_folders.items():
        for name in pictures.pictures.values() if listed[pictures.path] < len(pictures.pictures) else ():
            if pictures.path / name not in files and label_name(pictures, labels, name):
                findings.note(UNLISTED, pictures.path / name)


def _count_classes(rows: _Rows, files: Iterable[Path | None]) -> int:
    highest = 0
    for file in filter(None, files):
        try:
            highest = max([highest, *(box.class_id for box in rows.read(file, Findings()).boxes)])
        except UnreadableError:
            continue  # reported when its split is read
    return highest + 1


@dataclass(frozen=True)
class _Rows:
    """Reads rows of `class x y width height`, or of `class x y x y ...` around a polygon."""

    num_classes: int
    has_keypoints: bool

    def read(self, file: Path, findings: Findings) -> Labels:
        boxes = []
        lines = [(line, text) for line, text in read_lines(file, MAX_LABEL_BYTES) if not text.startswith("#")]
        for line, text in lines:
            values = row_values(text)
            if len(values) < 5 or not math.isfinite(sum(values)):
                findings.lose_box(file, line, f"{text[:80]!r} is not a class number and at least four more numbers")
            else:
                boxes.append(self._box(values[:5] if self.has_keypoints else values, file, line))
        if lines and not boxes:
            raise UnreadableError(file, None, "has no usable row, so its picture is left out")
        return Labels(file, boxes, in_fractions=True)

    def _box(self, values: list[float], file: Path, line: int) -> Box:
        class_id, *points = values
        if len(points) % 2:
            raise LookonceError(
                f"{file}:{line}: the row has {len(values)} values; expected `class x y width height`, or a class and "
                "a polygon's points. If one is a score or a track id, remove it; for keypoints, give kpt_shape."
            )
        if not (class_id.is_integer() and 0 <= class_id < self.num_classes):
            raise LookonceError(
                f"{file}:{line}: the class id is {class_id:g}; expected a whole number from 0 to "
                f"{self.num_classes - 1}. Add the missing class names or, if the ids start at 1, lower each by one."
            )
        if max(points) >= _SURELY_PIXELS:
            if len(points) % 3 == 1 and max(points[:4]) < _SURELY_PIXELS and set(points[6::3] or [-1]) <= _VISIBILITIES:
                raise LookonceError(f"{file}:{line}: the row seems to end in keypoints. Give kpt_shape in a data.yaml.")
            raise LookonceError(
                f"{file}:{line}: the value {max(points):g} looks like pixels; YOLO labels are fractions from 0 to 1. "
                "Divide by the picture's width and height."
            )
        if len(points) == 4:
            x, y, width, height = points
            return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, int(class_id), line)
        xs, ys = points[::2], points[1::2]
        return Box(min(xs), min(ys), max(xs), max(ys), int(class_id), line)
