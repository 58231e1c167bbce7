"""Which picture a name in a label file or a list means."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce_data.folders import Folder, Tree, key, split_named, stem_of, written_parts

_FEW_FOLDERS = 8

Steps = tuple[str, ...]


def find_pictures(tree: Tree, written: Sequence[str], source: Path, split: str | None) -> list[Path | None]:
    """The picture that each name or path in the file `source` means, or None where there is none.

    Names repeat between folders (train/1.jpg, val/1.jpg), so names that were written with one folder are looked for
    together, in the one folder that suits them best.
    """
    paths = [written_parts(text) for text in written]
    groups: dict[Steps, list[int]] = defaultdict(list)
    for index, parts in enumerate(paths):
        if parts:
            groups[parts[:-1]].append(index)
    found: list[Path | None] = [None] * len(written)
    for steps, indices in groups.items():
        home = _home(tree, [paths[index][-1] for index in indices], steps, source, split)
        if home is None:
            continue
        is_part = cache(partial(_is_part, tree, home, steps, split))
        for index in indices:
            name = paths[index][-1]
            folder: Folder | None = home
            if not home.picture(name):
                holders = tree.by_stem.get(stem_of(name).lower(), [])
                parts_with_it = list(filter(is_part, holders)) if len(holders) <= _FEW_FOLDERS else []
                folder = parts_with_it[0] if len(parts_with_it) == 1 else None
            if folder and (picture := folder.picture(name)):
                found[index] = folder.path / picture
    return _without_borrowers(paths, found)


def closeness(one: Path, other: Path) -> tuple[int, int]:
    """How many steps two folders' paths share at their start, and at their end."""
    return _shared_steps(one.parts, other.parts), _shared_steps(reversed(one.parts), reversed(other.parts))


def _home(tree: Tree, names: list[str], steps: Steps, source: Path, split: str | None) -> Folder | None:
    def suitability(folder: Folder) -> tuple[int, ...]:
        return (
            not folder.is_for_masks,
            tree.split_of(folder.path) == split,
            *closeness(folder.path, source.parent),
            sum(folder.picture(name) is not None for name in names),
            sum(name in folder.pictures for name in names),
            folder.path.name.lower() in ("images", "jpegimages"),
            -len(folder.path.parts),
        )

    for start in range(len(steps) + 1):  # the longest ending of the written folder that is here
        if start < len(steps):
            holders = [folder for folder in tree.by_ending.get(steps[start:], []) if any(map(folder.picture, names))]
        else:
            holders = _holders(tree, names, split_named("/".join(steps[-2:])), source)
        if len(holders) == 1:
            return holders[0]
        if holders:
            ranks = {folder: suitability(folder) for folder in holders}
            first, *others = sorted(holders, key=ranks.__getitem__, reverse=True)
            for other in (folder for folder in others if ranks[folder] == ranks[first]):
                if any(first.picture(name) and other.picture(name) for name in names) and not first.is_same(other):
                    raise LookonceError(
                        f"{source} could describe the pictures in {first.path} or those in {other.path}, which "
                        "have the same names. Move one of the two folders out of the dataset."
                    )
            return first
    return None


def _holders(tree: Tree, names: list[str], written_split: str | None, source: Path) -> list[Folder]:
    """The folders that have any of `names`, when no written folder helps."""
    # Where every clip has a 0001.jpg, asking each folder about each name would take quadratic time.
    nearby = tree.by_ancestor.get(source.parent.parent, [])
    holders = [folder for folder in nearby if len(nearby) <= _FEW_FOLDERS and any(map(folder.picture, names))]
    counts = (sum(map(bool, map(one.picture, names))) for one in holders if not one.is_for_masks)
    if 2 * max(counts, default=0) <= len(names):
        stems = sorted({stem.lower() for name in names for stem in (name, stem_of(name))})
        holders = list(dict.fromkeys(folder for stem in stems for folder in tree.by_stem.get(stem, ())))
    return [folder for folder in holders if written_split in (None, tree.split_of(folder.path) or written_split)]


def _is_part(tree: Tree, home: Folder, steps: Steps, split: str | None, other: Folder) -> bool:
    """Whether `other` has more of `home`'s pictures. One that repeats their names has masks, or another batch."""
    if steps[-1:] == (key(home.path.name),) and other.path.name != home.path.name:
        return False  # the folder that was written is here
    if split is not None and tree.split_of(other.path) != tree.split_of(home.path):
        return False
    return 2 * len(home.stems.keys() & other.stems.keys()) < min(len(home.stems), len(other.stems))


def _without_borrowers(paths: list[Steps], found: list[Path | None]) -> list[Path | None]:
    """Where different paths led to one picture, it belongs to the likest. The others' own pictures are missing."""
    claims: dict[Path, set[Steps]] = defaultdict(set)
    for parts, picture in zip(paths, found, strict=True):
        if picture:
            claims[picture].add(parts)
    borrowers: set[tuple[Steps, Path]] = set()  # a written path and its picture, or their two folders
    for picture, rivals in claims.items():
        if len(rivals) > 1:
            likeness = {parts: _likeness(parts, picture) for parts in rivals}
            best, second, *_ = sorted(likeness.values(), reverse=True)
            for parts, own in likeness.items():
                if own < best or best == second:
                    borrowers.add((parts, picture) if own[0] == best[0] else (parts[:-1], picture.parent))
    if not borrowers:
        return found
    return [
        None if picture and {(parts, picture), (parts[:-1], picture.parent)} & borrowers else picture
        for parts, picture in zip(paths, found, strict=True)
    ]


def _likeness(written: Steps, picture: Path) -> tuple[int, bool, bool]:
    *folders, name = map(key, picture.parts)
    return (
        _shared_steps(reversed(written[:-1]), reversed(folders)),
        written[-1] == name,
        stem_of(written[-1]) == stem_of(name),
    )


def _shared_steps(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count
