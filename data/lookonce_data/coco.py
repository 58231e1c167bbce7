"""COCO: a JSON file a split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookonce.errors import LookonceError
from lookonce_data.folders import UNSPLIT, Tree, key, split_named
from lookonce_data.labels import Box, Contents, Entry, Findings, Labels
from lookonce_data.matching import find_pictures
from lookonce_data.parsing import MAX_JSON_BYTES, class_name, number, parse_json, read_bytes, require_class_count
from lookonce_data.samples import listed

_OTHER_TASKS = re.compile(r"(captions|person_keypoints|stuff|panoptic|image_info)_")
_USUAL_NAMES = re.compile("annotation|instances|coco")
_PART_NUMBER = re.compile(r"[_-]?(part)?[_-]?(?<![0-9])[0-9]{1,3}$")
_SECTIONS = ("images", "annotations", "categories")

Id = int | str
Record = dict[str, Any]


@dataclass(frozen=True)
class _File:
    path: Path
    images: list[Record]
    annotations: list[Record]
    categories: dict[Id, str]  # without the unused parents of others


def coco_files(tree: Tree) -> list[Path]:
    """The JSON files that may hold boxes: not another task's, and not one picture's own."""
    files = tree.files(".json")
    sidecars = {file for file in files if key(file.stem) in tree.folder(file.parent).stems}
    files = [file for file in files if file not in sidecars or len(sidecars) == 1]
    return [file for file in files if not _OTHER_TASKS.match(file.name)] or files


def read_coco(tree: Tree, paths: list[Path], findings: Findings) -> Contents | None:
    """The COCO dataset that `paths` describe, or None if none of them is COCO's."""
    files = [file for path in paths if (file := _read_file(path))]
    if not files:
        return None
    # By name, since two files may number their categories differently.
    category_ids: dict[str, Id] = {}
    for file in sorted(files, key=lambda file: -len(file.categories)):
        for category, name in sorted(file.categories.items(), key=lambda item: (isinstance(item[0], str), item[0])):
            category_ids.setdefault(name, category)
    require_class_count(len(category_ids), files[0].path)
    class_ids = {name: index for index, name in enumerate(category_ids)}

    splits: dict[str, list[Entry]] = {}
    for name, file in _named(tree, files):
        splits.setdefault(name, []).extend(_entries(tree, file, class_ids, findings))
    _drop_namesakes(tree, splits, findings)
    if len(paths) > 1 or len(splits) == len(tree.files(".json")):  # else another file may describe the rest
        described = {entry.picture for entries in splits.values() for entry in entries}
        for folder in sorted({picture.parent for picture in described}):
            for name in tree.folder(folder).pictures.values():
                if folder / name not in described:
                    findings.problem(folder / name, None, "is not in the JSON")
    agreed = all(category_ids[name] == category for file in files for category, name in file.categories.items())
    return Contents("coco", tuple(category_ids), splits, tuple(category_ids.values()) if agreed else None)


def _drop_namesakes(tree: Tree, splits: dict[str, list[Entry]], findings: Findings) -> None:
    """val.json may use pictures in train/, but not one that train.json labels otherwise: its own 1.jpg is missing."""
    labels_of = {name: {entry.picture: entry.labels for entry in entries} for name, entries in splits.items()}
    for name, entries in splits.items():
        kept = []
        for entry in entries:
            home = tree.split_of(entry.picture.parent)
            ours, theirs = entry.labels, labels_of.get(home or name, {}).get(entry.picture)
            assert isinstance(ours, Labels)
            if home in (name, None) or not isinstance(theirs, Labels) or _corners(ours) == _corners(theirs):
                kept.append(entry)
            else:
                findings.problem(ours.file, None, f"the picture of image {ours.image_id!r} is missing from {name}")
        splits[name] = kept


def _corners(labels: Labels) -> set[tuple[float, ...]]:
    return {box[:4] for box in labels.boxes}


def _read_file(path: Path) -> _File | None:
    content = read_bytes(path, MAX_JSON_BYTES)
    try:
        stored = parse_json(path, content)
    except LookonceError:
        if b'"images"' in content or split_named(path.stem) or _USUAL_NAMES.search(path.name):
            raise
        return None
    if not isinstance(stored, dict) or sum(section in stored for section in _SECTIONS) < 2:
        return None
    if not isinstance(stored.get("images"), list) and "annotations" not in stored:
        return None  # a report that counts images
    for section in _SECTIONS:
        records = stored.get(section, [] if section == "annotations" else None)
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise LookonceError(f"{path} has no list of objects under {section!r}, as COCO JSON must. Export it again.")
    annotations = stored.get("annotations", [])
    names = {}
    for category, record in _by_id(path, "categories", stored["categories"]).items():
        name = record.get("name")
        if not isinstance(name, str | int) or not class_name(str(name)):
            raise LookonceError(f"{path}: category {category!r} has no name. Give it one.")
        names[category] = class_name(str(name))
    # Roboflow adds the project as a parent category, which may have the name of a real one.
    used = {_id(record.get("category_id")) for record in annotations}
    records = stored["categories"]
    children = Counter(str(record.get("supercategory")) for record in records)
    for record in records:
        is_parent = children[str(record["name"])] > (record.get("supercategory") == record["name"])
        if is_parent and (category_id := _id(record["id"])) is not None and category_id not in used:
            names.pop(category_id, None)
    return _File(path, stored["images"], annotations, names)


def _id(value: object) -> Id | None:
    """1, 1.0 and "1" are one id."""
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    if isinstance(value, str):
        return int(value) if re.fullmatch("0|[1-9][0-9]{0,17}", value) else value
    return None


def _by_id(path: Path, section: str, records: list[Record]) -> dict[Id, Record]:
    found: dict[Id, Record] = {}
    for index, record in enumerate(records):
        own = _id(record.get("id"))
        if own is None or found.setdefault(own, record) != record:
            cause = "has no id" if own is None else f"has the id {own!r} of an earlier one"
            raise LookonceError(f"{path}: {section}[{index}] {cause}, so its boxes cannot be told. Give each its own.")
    return found


def _named(tree: Tree, files: list[_File]) -> Iterable[tuple[str, _File]]:
    """Each file's split. Of rivals in one folder (train2014, train2017), the latest is the plain `train`."""
    taken: dict[tuple[Path, str], _File] = {}
    splits = [tree.split_of_json(file.path) for file in files]
    are_parts = not any(splits) and len({file.path.parent for file in files}) == len(files)  # a folder a batch
    for file, split in sorted(zip(files, splits, strict=True), key=lambda pair: _preference(pair[0].path)):
        if are_parts:
            yield UNSPLIT, file
        elif split is None:
            yield file.path.stem, file
        else:
            first = taken.setdefault((file.path.parent, split), file)
            yield split if file is first or _continues(first, file, files) else file.path.stem, file


def _continues(first: _File, file: _File, files: list[_File]) -> bool:
    """Whether `file` is the next part of `first` (train_1, train_2). A fold would share pictures with other files."""
    if _PART_NUMBER.sub("", first.path.stem) != _PART_NUMBER.sub("", file.path.stem):
        return False
    names = {str(record.get("file_name")) for record in file.images}
    others = (record for other in files if other is not file for record in other.images)
    return not any(str(record.get("file_name")) in names for record in others)


def _preference(path: Path) -> tuple[int, int, Path]:
    year = re.search(r"20\d\d", path.stem)
    return -int(year[0]) if year else 0, len(path.stem), path


def _entries(tree: Tree, file: _File, class_ids: dict[str, int], findings: Findings) -> list[Entry]:
    images = _by_id(file.path, "images", file.images)
    boxes: dict[Id | None, list[Box]] = {image_id: [] for image_id in images}
    for at, record in enumerate(file.annotations):
        category, image_id = _id(record.get("category_id")), _id(record.get("image_id"))
        if category is None or category not in file.categories:
            raise LookonceError(
                f"{file.path}: annotations[{at}] has category_id {category!r}; the categories' ids are "
                f"{listed(file.categories)}. Add the category, or correct the ids."
            )
        if image_id not in boxes:
            findings.problem(file.path, None, f"annotations[{at}] has image_id {image_id!r}, which no image has")
            continue
        x, y, width, height = _bbox(record)
        crowd, ignored = _flag(record.get("iscrowd")), _flag(record.get("ignore"))
        class_id, area = class_ids[file.categories[category]], number(record.get("area"))
        boxes[image_id].append(Box(x, y, x + width, y + height, class_id, at, ignored and not crowd, crowd, area))

    written = [str(record.get("file_name") or record.get("coco_url") or "") for record in images.values()]
    pictures = find_pictures(tree, written, file.path, tree.split_of_json(file.path))
    for path, count in Counter(filter(None, pictures)).items():
        if count > 1:
            findings.note("Pictures that a JSON lists under several ids, and that are used once for each", path)
    entries = []
    for (image_id, record), name, picture in zip(images.items(), written, pictures, strict=True):
        if picture is None:
            findings.problem(file.path, None, f"the picture {name[:200]!r} of image {image_id!r} is missing")
            continue
        stated = number(record.get("height")), number(record.get("width"))
        labels = Labels(file.path, boxes[image_id], stated_size=stated, image_id=image_id, locate=_locate)
        entries.append(Entry(picture, labels))
    return entries


def _flag(value: object) -> bool:
    return value in (1, "1", "true", "True")


def _bbox(record: Record) -> list[float]:
    """x, y, width and height, from the polygons if there is no box."""
    bbox, polygons = record.get("bbox"), record.get("segmentation")
    if not bbox and isinstance(polygons, list):
        points = [number(value) for polygon in polygons if isinstance(polygon, list) for value in polygon]
        if len(points) >= 6:
            xs, ys = points[::2], points[1::2]
            return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    return [number(value) for value in (bbox if isinstance(bbox, list) and len(bbox) == 4 else [None] * 4)]


def _locate(at: int) -> tuple[int | None, str]:
    return None, f"the box of annotations[{at}]"  # most such files are one line
