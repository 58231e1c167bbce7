"""What a YOLO dataset says of itself: its YAML, its class names, and the pictures of each split."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from lookonce.errors import LookonceError
from lookonce_data.folders import UNSPLIT, Tree, is_split_name, split_named, stem_of, written_parts
from lookonce_data.labels import Findings
from lookonce_data.parsing import (
    MAX_YAML_BYTES,
    UnreadableError,
    class_name,
    read_lines,
    read_yaml,
    require_class_count,
)
from lookonce_data.samples import listed

log = logging.getLogger(__name__)

NAMES_FILES = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "_darknet.labels")
_USUAL_YAMLS = ("data", "dataset")
_NOTHING = ("", "null", "~", "None")


@dataclass(frozen=True)
class Config:
    """A dataset's YAML. All its scalars are text."""

    file: Path
    fields: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> Config | None:
        """None for a YAML about something else, such as a network."""
        fields = read_yaml(file)
        if isinstance(fields, dict) and ("names" in fields or ("train" in fields and "val" in fields)):
            return cls(file, fields)
        return None


def find_config(tree: Tree, findings: Findings) -> Config | None:
    """The dataset's one YAML, nearest the top."""
    configs: list[Config] = []
    for file in tree.files(".yaml", ".yml"):
        if configs and len(file.parts) > len(configs[0].file.parts):
            break
        try:
            configs += filter(None, [Config.read(file)])
        except UnreadableError as error:
            if file.parent == tree.root or file.stem.lower() in _USUAL_YAMLS:
                raise
            findings.near_misses.append(error.problem)
    configs = [config for config in configs if config.file.stem.lower() in _USUAL_YAMLS] or configs
    if any(config.fields != configs[0].fields or config.file.parent != configs[0].file.parent for config in configs):
        raise LookonceError(f"{tree.root} has several dataset YAMLs: {listed(c.file for c in configs)}. Name one.")
    return configs[0] if configs else None


def class_names(tree: Tree, config: Config | None) -> tuple[str, ...] | None:
    """From the YAML, else from a file of names, else from the YAML above a split's own folder."""
    if config is None or "names" not in config.fields:
        if names := _names_from_files(tree):
            return names
        parts = takewhile(
            lambda path: path.name == "images" or is_split_name(path.name), [tree.root, *tree.root.parents]
        )
        above = [part.parent / f"{stem}.yaml" for part in parts for stem in _USUAL_YAMLS]
        config = config or next((Config.read(file) for file in above if file.is_file()), None)
    if config is None or "names" not in config.fields:
        return None
    return _names_in(config)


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
    if isinstance(stored, str) and (beside := _resolve(config, stored)) and beside.is_file():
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
    if isinstance(count, str) and count not in (*_NOTHING, str(len(stored))):
        raise LookonceError(f"{file} has nc: {count}, but {len(stored)} names. Correct the one that is wrong.")
    return tuple(class_name(name) for name in stored)


def _names_from_files(tree: Tree) -> tuple[str, ...] | None:
    files = tree.files(".names") + [
        folder.path / name
        for folder in tree.folders
        for stem, suffix in map(os.path.splitext, NAMES_FILES)
        if stem not in folder.stems and (name := folder.named(suffix).get(stem))
    ]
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
    return tuple(class_name(name) for _, name in lines)


def split_pictures(tree: Tree, config: Config | None, findings: Findings) -> dict[str, list[Path]]:
    """As the YAML says, else as list files say, else as the folders are named."""
    splits: dict[str, list[Path]] = defaultdict(list)
    for field, value in config.fields.items() if config else ():
        assert config is not None
        split = split_named(field) if is_split_name(field) else None
        for written in (value if isinstance(value, list) else [value]) if split else ():
            if not isinstance(written, str):
                raise LookonceError(f"{config.file}: {field} is not a path or a list of paths. Correct it.")
            if split and written not in _NOTHING:
                splits[split] += _written_pictures(tree, config, split, written, findings)
    if splits:
        return splits
    for folder in tree.folders:
        for stem, name in folder.named(".txt").items():
            if is_split_name(stem) and stem not in folder.stems and _lists_pictures(folder.path / name):
                split = split_named(stem) or stem
                splits[split] += _listed_pictures(tree, folder.path / name, split, findings)
    if not any(splits.values()):
        return _by_folder(tree)
    in_lists = {picture for pictures in splits.values() for picture in pictures}
    for split, pictures in _by_folder(tree).items():
        if split not in (*splits, UNSPLIT) and in_lists.isdisjoint(pictures):
            splits[split] = pictures
    return splits


def _by_folder(tree: Tree) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = defaultdict(list)
    for folder in tree.folders:
        if folder.pictures:
            splits[tree.split_of(folder.path) or UNSPLIT] += [folder.path / name for name in folder.pictures.values()]
    return splits


def _written_pictures(tree: Tree, config: Config, split: str, written: str, findings: Findings) -> list[Path]:
    path = _resolve(config, written)
    if path is None:
        if pictures := _by_folder(tree).get(split_named(written) or split):  # the YAML says val, the folder valid
            return pictures
        findings.problem(config.file, None, f"the {split} split's {written[:200]!r} is missing")
        return []
    if not path.is_relative_to(tree.root):
        log.info("As %s says, the %s split is read from %s.", config.file.name, split, path)
    if path.is_file():
        return _listed_pictures(tree, path, split, findings)
    return [folder.path / name for folder in tree.walk(path) for name in folder.pictures.values()]


def _resolve(config: Config, written: str) -> Path | None:
    """Where a path in the YAML leads on this machine: as written if it exists, else its longest ending that does."""
    here = config.file.parent
    base = config.fields.get("path", "")
    base = "" if not isinstance(base, str) or base in _NOTHING else base.replace("\\", "/")
    written, parts = written.replace("\\", "/"), written_parts(written)
    candidates = [here / os.path.expanduser(base) / os.path.expanduser(written)]  # noqa: PTH111 (Path's raises)
    if written.startswith("../"):  # Roboflow's: inside the dataset is meant, even if a neighbour has such a folder
        candidates.insert(0, here.joinpath(*parts))
    # An ending must keep the split's name: `valid/images` cut to `images` would be another split's pictures.
    named = [index for index, part in enumerate(parts) if is_split_name(part)]
    steps = (*written_parts(base), *parts)
    last = len(steps) - len(parts) + (named[-1] if named else max(len(parts) - 1, 0))
    candidates += [here.joinpath(*steps[start:]) for start in range(max(0, last - 32), last + 1)]
    paths = (Path(os.path.normpath(candidate)) for candidate in candidates)
    return next((path for path in paths if os.path.isdir(path) or os.path.isfile(path)), None)  # noqa: PTH112, PTH113


def _lists_pictures(file: Path) -> bool:
    return any(stem_of(text) != text for _, text in read_lines(file)[:10])


def _listed_pictures(tree: Tree, file: Path, split: str, findings: Findings) -> list[Path]:
    lines = [(line, text) for line, text in read_lines(file) if not text.startswith("#")]
    pictures = []
    for (line, text), found in zip(lines, tree.find_pictures([t for _, t in lines], file, split), strict=True):
        if found is None or not text.startswith(("./", str(tree.root))):
            as_written = Path(os.path.normpath(file.parent / text))
            if stem_of(text) != text and os.path.isfile(as_written):  # noqa: PTH113
                found = as_written
        if found is None:
            findings.problem(file, line, f"the picture {text[:200]!r} is missing")
        else:
            pictures.append(found)
    return pictures
