"""YOLO: a text file a picture, with a row an object, in fractions of the picture's sides."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.spec import MAX_CLASSES
from lookonce_data.folders import UNSPLIT, Folder, Tree, is_split_name, key
from lookonce_data.labels import Box, Contents, Entry, Findings, Labels
from lookonce_data.parsing import MAX_LABEL_BYTES, UnreadableError, number, read_lines
from lookonce_data.yolo_config import NAMES_FILES, Config, class_names, split_pictures

log = logging.getLogger(__name__)

_SURELY_PIXELS = 2.0  # no fraction is this far outside its picture
_LABEL_FOLDERS = ("labels", "label", "annotations", "txt")


def read_yolo(tree: Tree, config: Config | None, findings: Findings) -> Contents | None:
    """The YOLO dataset in `tree`, or None if no picture has a label file."""
    splits = split_pictures(tree, config, findings)
    picture_folders = dict.fromkeys(picture.parent for pictures in splits.values() for picture in pictures)
    label_folders = {path: found for path in picture_folders if (found := _label_folder(tree, tree.folder(path)))}
    if not label_folders:
        return None
    if config is None and UNSPLIT in splits:  # a logo or a plot beside the dataset is not background
        splits[UNSPLIT] = [picture for picture in splits[UNSPLIT] if picture.parent in label_folders]
    _report_strays(tree, label_folders, findings)

    files: dict[Path, Path | None] = {}
    for picture in (picture for pictures in splits.values() for picture in pictures):
        folder = label_folders.get(picture.parent)
        name = folder and _label_name(folder, picture.name)
        files[picture] = folder.path / name if folder and name else None

    rows = _Rows(MAX_CLASSES, has_keypoints=config is not None and "kpt_shape" in config.fields)
    names = class_names(tree, config) or _numbered_classes(rows, [file for file in files.values() if file])
    rows = replace(rows, num_classes=len(names))
    entries = {}
    for picture, file in files.items():
        if file is None:
            findings.note("Pictures with no label file, which count as background", picture)
        entries[picture] = Entry(picture, partial(rows.read, file, findings) if file else Labels(picture, []), file)
    return Contents("yolo", names, {name: [entries[path] for path in paths] for name, paths in splits.items()})


def _label_name(labels: Folder, picture_name: str) -> str | None:
    texts, name = labels.named(".txt"), key(picture_name)
    return texts.get(name.rpartition(".")[0]) or texts.get(name)


def _label_folder(tree: Tree, pictures: Folder) -> Folder | None:
    for folder in _label_candidates(tree, pictures.path):
        if folder.named(".txt") and any(_label_name(folder, name) for name in pictures.pictures):
            return folder
    return None


def _label_candidates(tree: Tree, path: Path) -> Iterator[Folder]:
    """`labels` in place of `images`, then the pictures' own folder, then `labels` further up or inside."""

    def under(parent: Path, *steps: str) -> Iterator[Folder]:
        for child in map(tree.folder(parent).child_in_any_case.get, _LABEL_FOLDERS):
            if child and (found := parent.joinpath(child, *steps)).is_dir():
                yield tree.folder(found)

    for seen in dict.fromkeys([path, path.resolve()]):
        for folder in seen, *seen.parents:
            if folder.name.lower() in ("images", "jpegimages"):
                yield from under(folder.parent, *seen.relative_to(folder).parts)
                break
        yield tree.folder(seen)
    for parent in path, *path.parents:
        if parent.is_relative_to(tree.root):
            steps = path.relative_to(parent).parts
            yield from under(parent, *steps)
            if steps and not is_split_name(steps[0]):
                yield from under(parent, *steps[1:])
    for parent in path.parents:  # one flat folder for every split, unless names repeat between splits
        if parent.is_relative_to(tree.root):
            yield from under(parent)


def _report_strays(tree: Tree, label_folders: dict[Path, Folder], findings: Findings) -> None:
    """Name the label files that have no picture, and refuse one that two pictures would share."""
    owners: dict[Folder, dict[str, Path]] = defaultdict(dict)
    for path, labels in label_folders.items():
        for picture in tree.folder(path).pictures.values():
            name = _label_name(labels, picture)
            if name and (other := owners[labels].setdefault(name, path)) != path and not other.samefile(path):
                raise LookonceError(
                    f"{labels.path / name} could label a picture in {other} or one in {path}. "
                    "Give each folder of pictures its own folder of labels."
                )
    for labels, owned in owners.items():
        for stem, name in labels.named(".txt").items():
            is_other = name in NAMES_FILES or is_split_name(stem) or stem.lower().startswith(("readme", "license"))
            if name not in owned and not is_other:
                findings.problem(labels.path / name, None, "has no picture of the same name")


def _numbered_classes(rows: _Rows, files: list[Path]) -> tuple[str, ...]:
    highest = 0
    for file in files:
        try:
            highest = max([highest, *(box.class_id for box in rows.read(file, Findings()).boxes)])
        except UnreadableError:
            continue  # reported when its split is read
    log.warning("No data.yaml, classes.txt or obj.names names the classes, so they are called by their numbers.")
    return tuple(map(str, range(highest + 1)))


@dataclass(frozen=True)
class _Rows:
    """Reads rows of `class x y width height`, or of `class x y x y ...` around a polygon."""

    num_classes: int
    has_keypoints: bool

    def read(self, file: Path, findings: Findings) -> Labels:
        boxes = []
        lines = [(line, text) for line, text in read_lines(file, MAX_LABEL_BYTES) if not text.startswith("#")]
        for line, text in lines:
            values = list(map(number, text.split()))
            if len(values) < 5 or not math.isfinite(sum(values)):
                findings.problem(file, line, f"{text[:80]!r} is not a class number and at least four more numbers")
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
            raise LookonceError(
                f"{file}:{line}: the value {max(points):g} looks like pixels; YOLO labels are fractions from 0 to 1. "
                "Divide by the picture's width and height."
            )
        if len(points) == 4:
            x, y, width, height = points
            return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, int(class_id), line)
        xs, ys = points[::2], points[1::2]
        return Box(min(xs), min(ys), max(xs), max(ys), int(class_id), line)
