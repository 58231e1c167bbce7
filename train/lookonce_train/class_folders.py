"""Pictures for a classifier: a folder for each class, perhaps under `train` and `val` folders."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import NamedTuple

from lookonce.errors import LookonceError
from lookonce_data.folders import Tree, is_split_name, key, split_named
from lookonce_data.samples import listed

log = logging.getLogger(__name__)

_HOLD_OUT_EVERY = 10


class Labelled(NamedTuple):
    path: Path
    class_id: int


def read_class_folders(root: Path, validate: bool) -> tuple[tuple[str, ...], list[Labelled], list[Labelled]]:
    """The class names, the pictures to learn from, and those to validate on: `val`'s, or else every tenth."""
    if not root.is_dir():
        raise LookonceError(f"{root} is not a folder; expected one with a folder of pictures for each class.")
    tree = Tree(root)
    children = tree.folder(root).children
    splits = {split_named(child): root / child for child in children if is_split_name(child)}
    if "train" not in splits or not tree.folder(splits["train"]).children:  # with only pictures, it is the vehicle
        splits = {}
    learn = _by_class(tree, splits.get("train", root))
    if len(learn) < 2:
        raise LookonceError(
            f"{splits.get('train', root)} has {len(learn)} folders with pictures; expected one for each class, and at "
            "least two, such as cat/1.jpg and dog/1.jpg."
        )

    judge = _by_class(tree, splits["val"]) if validate and "val" in splits else {}
    if unknown := sorted(judge.keys() - learn.keys()):
        raise LookonceError(f"{splits['val']} has classes that train lacks: {listed(unknown)}. Rename or remove them.")
    if validate and not judge:
        judge = {name: paths[1::_HOLD_OUT_EVERY] for name, paths in learn.items()}
        learn = {name: sorted(set(paths) - set(judge[name])) for name, paths in learn.items()}
        log.info("There are no val class folders, so every tenth picture of each class is held out.")

    def labelled(by_class: dict[str, list[Path]]) -> list[Labelled]:
        return [Labelled(path, index) for index, name in enumerate(learn) for path in by_class.get(name, ())]

    return tuple(learn), labelled(learn), labelled(judge)


def _by_class(tree: Tree, parent: Path) -> dict[str, list[Path]]:
    pictures = {
        key(child): [folder.path / name for folder in tree.walk(parent / child) for name in folder.pictures.values()]
        for child in tree.folder(parent).children
    }
    return {name: paths for name, paths in pictures.items() if paths}
