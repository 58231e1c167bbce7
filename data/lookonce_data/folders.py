"""What a dataset's folders hold, and which pictures a label file means."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.pictures import PICTURE_SUFFIXES

MAX_DEPTH = 8
MAX_FOLDERS = 200_000
UNSPLIT = "all"

_SPLIT = re.compile(r"(?<![a-z])(train[_-]?val|train|val|test)(?:ing|id|idation|set)?(?![a-z])")
_MASKS = re.compile(r"segmentation|mask", re.IGNORECASE)
_FEW_FOLDERS = 8
_NOT_DATA = frozenset({"__MACOSX", "__pycache__", "node_modules", "site-packages"})


def split_named(text: str) -> str | None:
    """train, val, trainval or test, if `text` (`valid`, `instances_train2017`) names one."""
    found = _SPLIT.findall(text.lower())
    return re.sub("[_-]", "", found[-1]) if found else None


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

    def picture(self, written: str) -> str | None:
        """The picture of this name, or else of this stem."""
        return self.pictures.get(written) or self.stems.get(written) or self.stems.get(stem_of(written))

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
            yield from self.walk(path / child, (*above, real))

    @cached_property
    def folders(self) -> list[Folder]:
        return list(self.walk(self.root))

    def files(self, *suffixes: str) -> list[Path]:
        """The files under `root` with these suffixes, shallowest first."""
        folders = sorted(self.folders, key=lambda folder: len(folder.path.parts))
        return [folder.path / name for folder in folders for end in suffixes for name in folder.named(end).values()]

    def split_of(self, path: Path) -> str | None:
        """The split that a path names. Folders above the dataset say nothing about it."""
        if not path.is_relative_to(self.root):
            return split_named("/".join(path.parts[-2:]))
        own = self.root.name if is_split_name(self.root.name) else ""
        return split_named(f"{own}/{path.relative_to(self.root)}")

    def find_pictures(self, written: Sequence[str], source: Path, split: str | None) -> list[Path | None]:
        """The picture that each name or path in the file `source` means, or None where there is none.

        Names repeat between folders (train/1.jpg, val/1.jpg), so names that were written with one folder are
        looked for together, in the one folder that suits them best.
        """
        groups: dict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
        for index, text in enumerate(written):
            if parts := written_parts(text):
                groups[parts[:-1]].append((index, parts[-1]))
        found: list[Path | None] = [None] * len(written)
        for steps, names in groups.items():
            home = self._home([name for _, name in names], steps, source, split)
            if home is None:
                continue
            for index, name in names:
                folder = home if home.picture(name) else self._only_other(name, home)
                if folder and (picture := folder.picture(name)):
                    found[index] = folder.path / picture
        return found

    def _home(self, names: list[str], steps: tuple[str, ...], source: Path, split: str | None) -> Folder | None:
        def suitability(folder: Folder) -> tuple[int, ...]:
            own_split = self.split_of(folder.path)
            return (
                not _MASKS.search(folder.path.name),
                own_split == split,
                _shared_steps(folder.path.parts, source.parent.parts),
                _shared_steps(reversed(folder.path.parts), reversed(source.parent.parts)),
                sum(folder.picture(name) is not None for name in names),
                sum(name in folder.pictures for name in names),
                folder.path.name.lower() in ("images", "jpegimages"),
                -len(folder.path.parts),
            )

        for start in range(len(steps) + 1):  # the longest ending of the written folder that is here
            if start < len(steps):
                ending = self._by_ending.get(steps[start:], [])
                holders = [folder for folder in ending if any(map(folder.picture, names))]
            else:
                holders = self._holders(names, split_named("/".join(steps[-2:])), source)
            if len(holders) == 1:
                return holders[0]
            if holders:
                first, second, *_ = sorted(holders, key=suitability, reverse=True)
                if suitability(first) == suitability(second) and not first.path.samefile(second.path):
                    raise LookonceError(
                        f"{source} could describe the pictures in {first.path} or those in {second.path}, which "
                        "have the same names. Move one of the two folders out of the dataset."
                    )
                return first
        return None

    def _holders(self, names: list[str], written_split: str | None, source: Path) -> list[Folder]:
        """The folders that have any of `names`, when no written folder helps."""
        # Where every clip has a 0001.jpg, asking each folder about each name would take quadratic time.
        nearby = self._by_ancestor.get(source.parent.parent, [])
        holders = [folder for folder in nearby if len(nearby) <= _FEW_FOLDERS and any(map(folder.picture, names))]
        if not any(all(map(folder.picture, names)) and not _MASKS.search(folder.path.name) for folder in holders):
            stems = sorted({*names, *map(stem_of, names)})
            holders = list(dict.fromkeys(folder for stem in stems for folder in self._by_stem.get(stem, ())))
        return [folder for folder in holders if written_split in (None, self.split_of(folder.path) or written_split)]

    def _only_other(self, name: str, home: Folder) -> Folder | None:
        """The one folder of `home`'s split that has this picture."""
        holders = self._by_stem.get(stem_of(name), [])
        if len(holders) == 1 and self.split_of(holders[0].path) == self.split_of(home.path):
            return None if _MASKS.search(holders[0].path.name) else holders[0]
        return None

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[Folder]]:
        index = defaultdict(list)
        for folder in self.folders:
            if folder.pictures:
                parts = tuple(map(key, folder.path.parts))
                for start in range(len(parts)):
                    index[parts[start:]].append(folder)
        return index

    @cached_property
    def _by_ancestor(self) -> dict[Path, list[Folder]]:
        index = defaultdict(list)
        for folder in self.folders:
            for ancestor in (folder.path, *folder.path.parents) if folder.pictures else ():
                index[ancestor].append(folder)
        return index

    @cached_property
    def _by_stem(self) -> dict[str, list[Folder]]:
        index = defaultdict(list)
        for folder in self.folders:
            for stem in folder.stems:
                index[stem].append(folder)
        return index


def _shared_steps(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count
