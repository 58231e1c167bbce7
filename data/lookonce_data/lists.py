"""Text files that list a split's pictures."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce_data.folders import Folder, Tree, is_split_name, split_named, stem_of, written_parts
from lookonce_data.parsing import read_lines

_ROWS_TRIED = 100


def split_lists(tree: Tree, folder: Folder, is_known: Callable[[str], object]) -> list[tuple[str, Path]]:
    """(split, file) of a folder's lists: `train.txt` and the like or, with none, a set such as `pets_train.txt`.

    A name that says more than its split may be a label's or a log's, so that file must have a row that `is_known`,
    and it gives way to folders that are named for splits.
    """

    def lists_pictures(stem: str, file: Path) -> bool:
        if stem.lower() in tree.by_stem:
            return False
        try:
            return any(map(is_known, first_rows(file)))
        except LookonceError:
            return False

    texts = folder.named(".txt")
    plain, others = [], []
    for stem, name in texts.items():
        if (split := split_named(stem)) is None or stem in folder.stems:
            continue
        if stem.startswith("train_") and "train_train" in texts:
            continue  # VOC's train_val.txt is about the class of trains
        file = folder.path / name
        if not is_split_name(stem):
            others.append((split, stem, file))
        elif not any(map(str.isdigit, stem)) or lists_pictures(stem, file):
            plain.append((split, file))
    if plain or tree.has_split_folders:
        return plain
    found = [(split, file) for split, stem, file in others if lists_pictures(stem, file)]
    return found if len({split for split, _ in found}) > 1 else []  # one alone may be any selection


def is_for_another_task(tree: Tree, folder: Folder) -> bool:
    """ImageSets' Layout, Segmentation and Action list other pictures than its Main does."""
    steps = [step.lower() for step in folder.path.relative_to(tree.root).parts]
    return "imagesets" in steps[:-1] and steps[-2:] != ["imagesets", "main"]


def first_rows(file: Path) -> list[str]:
    return [text for _, text in read_lines(file)[:_ROWS_TRIED]]


def stems_in(text: str) -> list[str]:
    """What a stem, or a path to a picture or an XML file, may mean."""
    return [stem for name in written_parts(text)[-1:] for stem in (name, stem_of(name), name.removesuffix(".xml"))]
