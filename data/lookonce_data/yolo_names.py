"""A YOLO dataset's class names, which its label files only number."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce_data.folders import Folder, Tree, is_split_name
from lookonce_data.labels import Findings
from lookonce_data.parsing import MAX_YAML_BYTES, class_name, number, read_lines, require_class_count
from lookonce_data.samples import listed
from lookonce_data.yolo_config import NOTHING, USUAL_YAMLS, Config, resolve

_NAMES_FILES = ("classes.txt", "_classes.txt", "class_names.txt", "labels.txt", "names.txt", "_darknet.labels")
_NUMBERED = re.compile(r"([0-9]{1,9}) *[:\t]\s*(.+)")


def class_names(tree: Tree, config: Config | None) -> tuple[str, ...] | None:
    """From the YAML, else from a file of names, else from the YAML above a split's own folder."""
    if config is None or "names" not in config.fields:
        if names := _names_from_files(tree):
            return names
        config = config or config_above(tree)
    return _names_in(config) if config is not None and "names" in config.fields else None


def config_above(tree: Tree) -> Config | None:
    """The YAML of the dataset that `tree` is one split of."""
    parts = takewhile(lambda path: path.name == "images" or is_split_name(path.name), [tree.root, *tree.root.parents])
    above = [part.parent / f"{stem}.yaml" for part in parts for stem in USUAL_YAMLS]
    return next((Config.read(file) for file in above if file.is_file()), None)


def stated_count(config: Config | None) -> int:
    """How many classes the YAML says there are, or 0."""
    if config is None:
        return 0
    count = number(config.fields.get("nc"))
    require_class_count(count, config.file)
    return int(count) if count >= 1 else 0


def is_names_file(name: str) -> bool:
    return name.lower() in _NAMES_FILES


def require_one_order(names: tuple[str, ...], label_folders: Iterable[Folder], findings: Findings) -> None:
    """labelImg numbers the classes anew in each folder, and leaves its order there. A YAML cannot mend that."""
    orders: dict[bool, Path] = {}  # whether it is the order of `names` → a file
    for file in (file for folder in dict.fromkeys(label_folders) for file in _names_files(folder)):
        try:
            own = _read_names(file)
        except LookonceError:
            continue  # the YAML names the classes, so this file is not needed
        if set(own) & set(names):
            agrees = all(name == at_its_place for name, at_its_place in zip(own, names, strict=False) if name in names)
            orders.setdefault(agrees, file)
    if len(orders) > 1:
        raise LookonceError(
            f"{orders[True]} and {orders[False]} number the classes differently, so their folders' labels may too. "
            "Renumber the labels beside the second if they need it, then remove it."
        )
    if False in orders:
        findings.note("Files of class names in another order than the YAML's, which was used", orders[False])


def read_class_names(file: Path) -> tuple[str, ...]:
    """The class names in a dataset's YAML or, for any other suffix, in a text file with a name a line."""
    if file.suffix.lower() not in (".yaml", ".yml"):
        names = _read_names(file)
    else:
        names = _names_in(config) if (config := Config.read(file)) else ()
    if not names:
        raise LookonceError(f"{file} has no class names; expected a name a line, or a YAML with `names: [cat, dog]`.")
    return names


def _names_in(config: Config) -> tuple[str, ...]:
    stored, file = config.fields.get("names"), config.file
    if isinstance(stored, str) and (beside := resolve(config, stored)) and beside.is_file():
        stored = list(_read_names(beside))
    if isinstance(stored, dict):
        if set(stored) != {str(index) for index in range(len(stored))}:
            raise LookonceError(
                f"{file}: names has the keys {listed(stored)}; expected 0, 1, 2 and so on, with no gap."
            )
        stored = [stored[str(index)] for index in range(len(stored))]
    if not isinstance(stored, list) or not stored or not all(isinstance(name, str) and name for name in stored):
        raise LookonceError(f"{file}: names is not a list or map of class names. Write it as `names: [cat, dog]`.")
    require_class_count(len(stored), file)
    count = config.fields.get("nc", "")
    if isinstance(count, str) and count not in (*NOTHING, str(len(stored))):
        raise LookonceError(f"{file} has nc: {count}, but {len(stored)} names. Correct the one that is wrong.")
    return tuple(class_name(name) for name in stored)


def _names_files(folder: Folder) -> list[Path]:
    files = (*folder.named(".txt").items(), *folder.named(".labels").items())
    return [folder.path / name for stem, name in files if is_names_file(name) and stem not in folder.stems]


def _names_from_files(tree: Tree) -> tuple[str, ...] | None:
    files = tree.files(".names") + [file for folder in tree.folders for file in _names_files(folder)]
    found = {names: file for file in files if (names := _read_names(file))}
    longest = max(found, key=len, default=None)
    # labelImg writes the names that it knows so far, so an earlier folder's list is a start of a later one's.
    if longest and any(names != longest[: len(names)] for names in found):
        raise LookonceError(f"These files name the classes differently: {listed(found.values())}. Keep the right one.")
    return longest


def _read_names(file: Path) -> tuple[str, ...]:
    lines = read_lines(file, MAX_YAML_BYTES)
    require_class_count(len(lines), file)
    for expected, (line, _) in enumerate(lines, 1):
        if line != expected:
            raise LookonceError(
                f"{file}:{expected}: a blank line among the names may or may not stand for a class. "
                "Remove it, or give it a name."
            )
    numbered = {int(found[1]): found[2] for _, text in lines if (found := _NUMBERED.fullmatch(text))}
    if sorted(numbered) == list(range(len(lines))):  # `0: cat`, as in a YAML
        return tuple(class_name(numbered[index]) for index in range(len(lines)))
    return tuple(class_name(name) for _, name in lines)
