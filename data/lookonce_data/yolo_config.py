"""What a YOLO dataset says of itself: its YAML, and the pictures of each split."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookonce.errors import LookonceError
from lookonce_data.folders import UNSPLIT, Tree, is_split_name, split_named, stem_of, written_parts
from lookonce_data.labels import Findings
from lookonce_data.lists import first_rows, is_for_another_task, split_lists, stems_in
from lookonce_data.matching import find_pictures
from lookonce_data.parsing import UnreadableError, read_lines, read_yaml
from lookonce_data.samples import listed

log = logging.getLogger(__name__)

USUAL_YAMLS = ("data", "dataset")
NOTHING = ("", "null", "~", "None")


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
            if file.parent == tree.root or file.stem.lower() in USUAL_YAMLS:
                raise
            findings.near_misses.append(error.problem)
    configs = [config for config in configs if config.file.stem.lower() in USUAL_YAMLS] or configs
    if any(config.fields != configs[0].fields or config.file.parent != configs[0].file.parent for config in configs):
        raise LookonceError(f"{tree.root} has several dataset YAMLs: {listed(c.file for c in configs)}. Name one.")
    return configs[0] if configs else None


def split_pictures(tree: Tree, config: Config | None, findings: Findings) -> dict[str, list[Path]]:
    """As the YAML says, else as list files say, else as the folders are named."""
    splits: dict[str, list[Path]] = defaultdict(list)
    for field, value in config.fields.items() if config else ():
        assert config is not None
        split = split_named(field) if is_split_name(field) else None
        for written in (value if isinstance(value, list) else [value]) if split else ():
            if not isinstance(written, str):
                raise LookonceError(f"{config.file}: {field} is not a path or a list of paths. Correct it.")
            if split and written not in NOTHING:
                splits[split] += _written_pictures(tree, config, split, written, findings)
    if splits:
        return splits
    for split, file in _lists(tree):
        splits[split] += _listed_pictures(tree, file, split, findings)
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
    path = resolve(config, written)
    if path is None and not any(folder.pictures for folder in tree.walk(config.file.parent)):
        path = resolve(config, written, config.file.parent.parent)  # cfg/data.yaml, written to be run from above
    if path is None:
        if pictures := _by_folder(tree).get(split_named(written) or split):  # the YAML says val, the folder valid
            return pictures
        findings.problem(config.file, None, f"the {split} split's {written[:200]!r} is missing")
        return []
    if not path.is_relative_to(tree.root):
        # A dataset that was copied may still point at its original.
        level = logging.WARNING if split in _by_folder(tree) else logging.INFO
        log.log(level, "As %s says, the %s split is read from elsewhere: %s.", config.file, split, path)
    if path.is_file():
        return _listed_pictures(tree, path, split, findings)
    return [folder.path / name for folder in tree.walk(path) for name in folder.pictures.values()]


def resolve(config: Config, written: str, here: Path | None = None) -> Path | None:
    """Where a path in the YAML leads on this machine: as written if it exists, else its longest ending that does."""
    here = here or config.file.parent
    base = config.fields.get("path", "")
    base = "" if not isinstance(base, str) or base in NOTHING else base.replace("\\", "/")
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


def _lists(tree: Tree) -> list[tuple[str, Path]]:
    """(split, file) of the lists of pictures' paths or, with neither those nor splits' folders, of their stems."""

    def is_path(row: str) -> bool:
        return stem_of(row) != row

    def is_stem(row: str) -> bool:
        return any(stem.lower() in tree.by_stem for stem in stems_in(row))

    main = [folder for folder in tree.folders if not is_for_another_task(tree, folder)]
    for_stems = [] if tree.has_split_folders else main
    for is_known, folders in (is_path, main), (is_path, tree.folders), (is_stem, for_stems):
        lists = [one for folder in folders for one in split_lists(tree, folder, is_known)]
        if lists := [(split, file) for split, file in lists if any(map(is_known, first_rows(file)))]:
            return lists
    return []


def _listed_pictures(tree: Tree, file: Path, split: str, findings: Findings) -> list[Path]:
    lines = [(line, text) for line, text in read_lines(file) if not text.startswith("#")]
    pictures = []
    for (line, text), found in zip(lines, find_pictures(tree, [t for _, t in lines], file, split), strict=True):
        if found is None or not text.startswith(("./", str(tree.root))):
            as_written = Path(os.path.normpath(file.parent / text))
            if stem_of(text) != text and os.path.isfile(as_written):  # noqa: PTH113
                found = as_written
        if found is None:
            findings.problem(file, line, f"the picture {text[:200]!r} is missing")
        else:
            pictures.append(found)
    return pictures
