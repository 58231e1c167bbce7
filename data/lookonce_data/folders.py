"""What a dataset's folders hold, and the splits that their names mean."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.pictures import PICTURE_SUFFIXES

MAX_DEPTH = 8
MAX_FOLDERS = 200_000
UNSPLIT = "all"

_SPLIT = re.compile(r"(?<![a-z])(train[_-]?val|train|val|test)(?:ing|id|idation|set)?(?![a-z])")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CONTENT = re.compile("images|labels|annotations")
_MASKS = re.compile(r"segmentation|mask|panoptic|pixelmap|trimap", re.IGNORECASE)
_TRAINERS_OUTPUT = re.compile(r"/runs/(detect|segment|pose|obb|(train|val)/exp\d*)$")  # plots and predictions
_NOT_DATA = frozenset({"__MACOSX", "__pycache__", "node_modules", "site-packages"})


def split_named(text: str) -> str | None:
    """train, val, trainval or test, if `text` (`valid`, `instances_train2017`, `TestImages`) names one."""
    found = _SPLIT.findall(_CONTENT.sub("_", text.lower()))
    return re.sub("[_-]", "", found[-1]) if found else None


def _splits_among(names: Collection[str]) -> dict[str, str]:
    """Name → split. `CarsTest` is one beside `CarsTrain`, but `BloodTest` alone is not."""
    found = {name: split for name in names if (split := split_named(_CAMEL_HUMP.sub("_", name)))}
    return found if len(set(found.values())) > 1 else {name: split for name in names if (split := split_named(name))}


def is_split_name(text: str) -> bool:
    """Whether `text` is a split's name and no more, but for a year."""
    return _SPLIT.fullmatch(text.lower().strip("0123456789_-")) is not None


def key(name: str) -> str:
    """macOS stores accents apart from their letters, and label files seldom do."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def written_parts(written: str) -> tuple[str, ...]:
    """The steps of a path that was written on any system, without `.` and `..`."""
    return tuple(part for part in key(written).replace("\\", "/").split("/") if part not in ("", ".", ".."))


def stem_of(name: str) -> str:
    """A name without its suffix, if that is a picture's: `a.rf.1` keeps its dots."""
    stem, _, suffix = name.rpartition(".")
    return stem if f".{suffix.lower()}" in PICTURE_SUFFIXES else name


@dataclass(eq=False)
class Folder:
    """One folder's visible files and folders, in order of name."""

    path: Path
    children: list[str] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)  # name's key → name
    by_suffix: dict[str, dict[str, str]] = field(default_factory=dict)  # other files: suffix → stem's key → name

    @classmethod
    def scan(cls, path: Path) -> Folder:
        folder = cls(path)
        with os.scandir(path) as scanned:
            entries = sorted(scanned, key=lambda entry: entry.name)
        for entry in entries:
            name = entry.name
            if name.startswith(".") or name in _NOT_DATA:
                continue
            stem, dot, suffix = name.rpartition(".")
            suffix = dot + suffix.lower()
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():  # noqa: PTH112 (Path's raises on odd links)
                folder.children.append(name)
            elif not (entry.is_file(follow_symlinks=False) or (is_link and _is_file_or_dangling(entry.path))):
                continue  # reading a pipe would never end
            elif suffix in PICTURE_SUFFIXES:
                folder.pictures[key(name)] = name
            else:
                folder.by_suffix.setdefault(suffix, {})[key(stem)] = name
        return folder

    @cached_property
    def stems(self) -> dict[str, str]:
        """Each picture's stem → its name."""
        return {stem_of(name_key): name for name_key, name in reversed(self.pictures.items())}

    @cached_property
    def child_in_any_case(self) -> dict[str, str]:
        """Each child's name in lower case → its name."""
        return {child.lower(): child for child in self.children}

    @cached_property
    def text_stem_in_any_case(self) -> dict[str, str]:
        """Each text file's stem in lower case → its stem."""
        return {stem.lower(): stem for stem in self.named(".txt")}

    @cached_property
    def split_of_child(self) -> dict[str, str]:
        return _splits_among(self.children)

    @cached_property
    def split_of_json(self) -> dict[str, str]:
        return _splits_among(self.named(".json").values())

    @cached_property
    def has_several_splits(self) -> bool:
        return len(set(self.split_of_child.values())) > 1

    @property
    def is_for_masks(self) -> bool:
        return _MASKS.search(self.path.name) is not None

    @cached_property
    def _picture_in_any_case(self) -> dict[str, str]:
        return {stem.lower(): name for stem, name in self.stems.items()}

    def picture(self, written: str) -> str | None:
        """The picture of this name, or else of this stem, or else of this stem as Windows compares it."""
        return (
            self.pictures.get(written)
            or self.stems.get(written)
            or self.stems.get(stem_of(written))
            or self._picture_in_any_case.get(stem_of(written).lower())
        )

    def is_same(self, other: Folder) -> bool:
        """Also through a link."""
        return self is other or self.path.samefile(other.path)

    def named(self, suffix: str) -> dict[str, str]:
        """Stem → name, of the files with this suffix in any case."""
        return self.by_suffix.get(suffix, {})


def _is_file_or_dangling(path: str) -> bool:
    return os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113


class Tree:
    """The folders under `root`, each read once. Links are followed, and paths keep the link's name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._scanned: dict[Path, Folder] = {}
        self._splits: dict[Path, str | None] = {}

    def folder(self, path: Path) -> Folder:
        """Any folder, also outside `root`."""
        if path not in self._scanned:
            if len(self._scanned) >= MAX_FOLDERS:
                raise LookonceError(f"{self.root} is over the limit of {MAX_FOLDERS:,} folders. Name one dataset.")
            try:
                self._scanned[path] = Folder.scan(path)
            except PermissionError as error:
                if path.name != "lost+found":
                    raise LookonceError(f"{path} cannot be listed: {error.strerror}.") from error
                self._scanned[path] = Folder(path)
        return self._scanned[path]

    def walk(self, path: Path, above: tuple[Path, ...] = ()) -> Iterator[Folder]:
        """`path` and the folders under it, but for links that lead back up."""
        real = path.resolve()
        if len(above) > MAX_DEPTH or any(parent.is_relative_to(real) for parent in above):
            return
        yield (folder := self.folder(path))
        for child in folder.children:
            if not _TRAINERS_OUTPUT.search((path / child).as_posix()):
                yield from self.walk(path / child, (*above, real))

    @cached_property
    def folders(self) -> list[Folder]:
        return list(self.walk(self.root))

    def files(self, *suffixes: str) -> list[Path]:
        """The files under `root` with these suffixes, shallowest first."""
        folders = sorted(self.folders, key=lambda folder: len(folder.path.parts))
        return [folder.path / name for folder in folders for end in suffixes for name in folder.named(end).values()]

    def split_of(self, path: Path) -> str | None:
        """The split that a folder's path names. Folders above the dataset say nothing about it."""
        if path not in self._splits:
            self._splits[path] = self._find_split(path)
        return self._splits[path]

    def split_of_json(self, file: Path) -> str | None:
        return self.folder(file.parent).split_of_json.get(file.name) or self.split_of(file.parent)

    @cached_property
    def has_split_folders(self) -> bool:
        """Whether the pictures' folders already say which of several splits they are in."""
        return len({self.split_of(folder.path) for folder in self.folders if folder.pictures} - {None}) > 1

    def _find_split(self, path: Path) -> str | None:
        if not path.is_relative_to(self.root):
            return split_named("/".join(path.parts[-2:]))
        steps = (step for step in (path, *path.parents) if self.root in step.parents)
        named = {step: split for step in steps if (split := self.folder(step.parent).split_of_child.get(step.name))}
        # In val/train or train/test_tube, the inner name is a class's. A split has other splits beside it.
        likeliest = (
            *(split for step, split in named.items() if self.folder(step.parent).has_several_splits),
            *(split for step, split in named.items() if is_split_name(_CONTENT.sub("", step.name.lower()))),
            split_named(self.root.name) if is_split_name(self.root.name) else None,
            *named.values(),
        )
        return next(filter(None, likeliest), None)

    @cached_property
    def by_ending(self) -> dict[tuple[str, ...], list[Folder]]:
        """The folders of pictures whose paths end in these steps."""
        index = defaultdict(list)
        for folder in self.folders:
            if folder.pictures:
                parts = tuple(map(key, folder.path.parts))
                for start in range(len(parts)):
                    index[parts[start:]].append(folder)
        return index

    @cached_property
    def by_ancestor(self) -> dict[Path, list[Folder]]:
        """The folders of pictures at or under a path."""
        index = defaultdict(list)
        for folder in self.folders:
            for ancestor in (folder.path, *folder.path.parents) if folder.pictures else ():
                index[ancestor].append(folder)
        return index

    @cached_property
    def by_stem(self) -> dict[str, list[Folder]]:
        """The folders that have a picture of this stem, in lower case."""
        index = defaultdict(list)
        for folder in self.folders:
            for stem in dict.fromkeys(map(str.lower, folder.stems)):
                index[stem].append(folder)
        return index
