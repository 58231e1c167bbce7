"""`open_dataset`: from a path to its format's reader."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.progress import Progress, silent
from lookonce_data.coco import coco_files, read_coco
from lookonce_data.dataset import Dataset
from lookonce_data.folders import UNSPLIT, Tree
from lookonce_data.labels import UNLISTED, Contents, Entry, Findings
from lookonce_data.samples import first_of
from lookonce_data.voc import read_voc
from lookonce_data.yolo import read_yolo
from lookonce_data.yolo_config import Config, find_config

log = logging.getLogger(__name__)

_EXPECTED = "pictures with Pascal VOC XML, YOLO txt or COCO JSON labels"
_CLEARLY_MORE = 1.1

_Reader = Callable[[Findings], Contents | None]


class NoLabelsError(LookonceError):
    """The path holds no labels of a known format. It may still be a folder of pictures."""


def open_dataset(path: str | os.PathLike[str], progress: Progress = silent) -> Dataset:
    """Find the format, splits and classes of a dataset's folder, YAML or JSON. Nothing is written.

    Raises:
        NoLabelsError: If there are no labels there.
        LookonceError: If the path is missing, or the dataset is empty, ambiguous or over a limit.
    """
    given = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would lose a link's name)
    findings = Findings()
    if given.is_dir():
        contents, findings = _read_folder(Tree(given), findings)
    elif not given.exists():
        raise LookonceError(f"{path} does not exist; expected a dataset's folder, YAML or JSON.")
    elif given.is_file() and given.suffix.lower() in (".yaml", ".yml"):
        if (config := Config.read(given)) is None:
            raise LookonceError(f"{path} is not a dataset's YAML; expected the keys train, val and names.")
        contents = read_yolo(Tree(given.parent), config, findings)
    elif given.is_file() and given.suffix.lower() == ".json":
        contents = _read_json(given, findings)
    else:
        raise NoLabelsError(f"{path} is a file of another kind; expected a dataset's folder, YAML or JSON.")

    problems = findings.problems or findings.near_misses
    cause = first_of(problems)
    if contents is None:
        error = LookonceError if problems else NoLabelsError
        raise error(f"Found no labelled pictures in {path}; expected {_EXPECTED}.{cause}")
    if not any(contents.splits.values()):
        raise LookonceError(f"{path} has {contents.format.upper()} labels, but none of their pictures.{cause}")
    if not contents.class_names:
        raise LookonceError(f"{path} has {contents.format.upper()} label files, but no objects in them.{cause}")
    if not contents.has_names:
        log.warning("No data.yaml, classes.txt or obj.names names the classes, so they are called by their numbers.")
    return Dataset(Path(path), contents, findings, progress)


def _read_folder(tree: Tree, findings: Findings) -> tuple[Contents | None, Findings]:
    """Converters leave one dataset in several formats, some of them in part. A YAML decides, else the fullest does."""
    config = find_config(tree, findings)
    contents = None
    if config is not None:
        _require_one_dataset(tree, config)
        contents = read_yolo(tree, config, findings, anywhere=False)
    if contents is None:
        findings.problems.clear()  # the last reader finds them again
        readers: list[_Reader] = [
            partial(read_voc, tree),
            lambda own: read_coco(tree, coco_files(tree), own),
            partial(read_yolo, tree, config),
        ]
        contents, findings = _fullest(tree, readers, findings)
    if contents is not None:
        _split_by_picture_folders(tree, contents)
        used = {entry.picture.parent for entries in contents.splits.values() for entry in entries}
        for folder in tree.folders:
            if folder.pictures and folder.path not in used:
                findings.note(f"Folders of pictures that were not read as {contents.format.upper()}", folder.path)
    return contents, findings


def _fullest(tree: Tree, readers: list[_Reader], misses: Findings) -> tuple[Contents | None, Findings]:
    """The first format that is there, unless a later one labels clearly more pictures."""
    best: Contents | None = None
    its_findings, pictures = misses, sum(len(folder.pictures) for folder in tree.folders)
    for read in readers:
        if best is not None and len(best.labelled) * _CLEARLY_MORE >= pictures:
            break
        try:
            contents = read(own := Findings())
        except LookonceError:
            if best is None:
                raise
            continue
        if contents is None:
            misses.near_misses += own.near_misses + own.problems
        elif best is None or _count_labelled(contents, own) > _count_labelled(best, its_findings) * _CLEARLY_MORE:
            best, its_findings = contents, own
    return best, its_findings


def _count_labelled(contents: Contents, findings: Findings) -> int:
    """In a split or not. A converter's copies, of one name and size, count once."""
    distinct = {(path.name, os.path.isfile(path) and path.stat().st_size) for path in contents.labelled}  # noqa: PTH113
    return len(distinct) + findings.counts[UNLISTED]


def _split_by_picture_folders(tree: Tree, contents: Contents) -> None:
    """One set of labels may cover pictures that lie in train and val folders."""
    by_split: dict[str, list[Entry]] = defaultdict(list)
    for entry in contents.splits.get(UNSPLIT, ()):
        by_split[tree.split_of(entry.picture.parent) or UNSPLIT].append(entry)
    if len(contents.splits) == 1 and len(by_split.keys() - {UNSPLIT}) > 1:
        contents.splits.clear()
        contents.splits.update(by_split)


def _require_one_dataset(tree: Tree, config: Config) -> None:
    home = config.file.parent
    if not any(folder.pictures for folder in tree.walk(home)):
        return  # a YAML kept apart from its pictures
    for folder in tree.folders:
        if len(folder.named(".xml")) > 1 and not folder.path.is_relative_to(home):
            raise LookonceError(f"{tree.root} holds more than one dataset: {home} and {folder.path}. Name one.")


def _read_json(file: Path, findings: Findings) -> Contents | None:
    """Its pictures are beside it or, as in the official layout, beside its `annotations` folder."""
    tree = Tree(file.parent)
    has_pictures = any(one.pictures and (one.path == tree.root or not one.is_for_masks) for one in tree.folders)
    if re.search("ann|label|json", file.parent.name.lower()) and not has_pictures:
        tree = Tree(file.parent.parent)
    contents = read_coco(tree, [file], findings)
    if contents is None:
        raise LookonceError(f"{file} is not COCO JSON; expected an object with images, annotations and categories.")
    _split_by_picture_folders(tree, contents)
    return contents
