"""Where the label files of YOLO's pictures are."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce_data.folders import Folder, Tree, is_split_name, key
from lookonce_data.labels import Findings
from lookonce_data.matching import closeness
from lookonce_data.parsing import MAX_LABEL_BYTES, number, read_lines
from lookonce_data.yolo_names import is_names_file

_PICTURE_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = ("labels", "label", "annotations", "txt")
_FEW_FOLDERS = 32
_MANY = 10  # files: fewer are slips

LabelFolders = dict[Folder, Folder]  # of pictures → of their labels


def label_name(pictures: Folder, labels: Folder, picture_name: str) -> str | None:
    """The name of a picture's label file, if it has one."""
    texts, name = labels.named(".txt"), key(picture_name)
    stem = name.rpartition(".")[0]
    if exact := texts.get(stem) or texts.get(name):
        return exact
    other_case = labels.text_stem_in_any_case.get(stem.lower())
    return texts[other_case] if other_case and other_case not in pictures.stems else None


def row_values(text: str) -> list[float]:
    """A row's numbers, up to any comment. A word is NaN."""
    return list(map(number, text.partition("#")[0].split()))


def find_label_folders(tree: Tree, picture_folders: Iterable[Folder], anywhere: bool) -> LabelFolders:
    """Each folder's labels, from the usual places or else from a folder of any name.

    Unless `anywhere`, some must be in a usual place.
    """
    usual = {pictures: _usual_folder(tree, pictures) for pictures in picture_folders}
    found = {pictures: labels for pictures, labels in usual.items() if labels}
    unlabelled = [pictures for pictures, labels in usual.items() if labels is None]
    if unlabelled and (found or anywhere):
        others = (_usual_folder(tree, folder) for folder in tree.folders if folder.pictures and folder not in usual)
        taken = {*found.values(), *others}
        free = [folder for folder in tree.folders if folder not in taken]
        found |= _in_any_folder(tree, unlabelled, free, others_are_usual=bool(found))
        taken.update(found.values())
        for pictures in unlabelled:  # labels where they belong, under other names, must be reported
            for labels in _mirrors(tree, pictures.path):
                if labels.named(".txt") and labels not in taken:
                    found.setdefault(pictures, labels)
    return found


def namesakes(tree: Tree, label_folders: LabelFolders) -> set[Folder]:
    """Folders of masks or previews: their pictures only have the names of those that the labels belong to."""
    owned = {labels for pictures, labels in label_folders.items() if labels in _mirrors(tree, pictures.path)}
    return {
        pictures
        for pictures, labels in label_folders.items()
        if labels in owned and labels is not pictures and labels not in _mirrors(tree, pictures.path)
        if any(_repeats(pictures, owner) for owner, its in label_folders.items() if its is labels)
    }


def _repeats(folder: Folder, other: Folder) -> bool:
    return not folder.is_same(other) and not folder.stems.keys().isdisjoint(other.stems)


def _usual_folder(tree: Tree, pictures: Folder) -> Folder | None:
    for folder in _candidates(tree, pictures.path):
        if folder.named(".txt") and any(label_name(pictures, folder, name) for name in pictures.pictures):
            return folder
    return None


def _under(tree: Tree, parent: Path, *steps: str) -> Iterator[Folder]:
    for child in map(tree.folder(parent).child_in_any_case.get, _LABEL_FOLDERS):
        if child and (found := parent.joinpath(child, *steps)).is_dir():
            yield tree.folder(found)


def _mirrors(tree: Tree, path: Path) -> Iterator[Folder]:
    """The same path with `labels` in place of `images`."""
    for folder in path, *path.parents:
        if folder.name.lower() in _PICTURE_FOLDERS:
            yield from _under(tree, folder.parent, *path.relative_to(folder).parts)
            return


def _candidates(tree: Tree, path: Path) -> Iterator[Folder]:
    """The mirror, then the pictures' own folder, then `labels` further up or inside."""
    for seen in dict.fromkeys([path, path.resolve()]):
        yield from _mirrors(tree, seen)
        yield tree.folder(seen)
    for parent in path, *path.parents:
        if parent.is_relative_to(tree.root):
            steps = path.relative_to(parent).parts
            yield from _under(tree, parent, *steps)
            if steps and not is_split_name(steps[0]):
                yield from _under(tree, parent, *steps[1:])
    for parent in path.parents:  # one flat folder for every split, unless names repeat between splits
        if parent.is_relative_to(tree.root):
            yield from _under(tree, parent)


def _in_any_folder(tree: Tree, unlabelled: list[Folder], free: list[Folder], others_are_usual: bool) -> LabelFolders:
    free = [folder for folder in free if folder.named(".txt")]
    near: dict[str | Path, list[Folder]] = defaultdict(list)  # by name, and by parent
    for labels in free:
        near[labels.path.name].append(labels)
        near[labels.path.parent].append(labels)
    found: LabelFolders = {}
    used: Counter[Folder] = Counter()
    for pictures in unlabelled:
        split = tree.split_of(pictures.path)
        # Beside splits with usual labels, a folder outside the splits holds predictions or a backup.
        fitting = (split,) if others_are_usual else (split, None)
        # With a folder for each of many clips, trying every pair would take quadratic time.
        tried = free if len(free) <= _FEW_FOLDERS else near[pictures.path.name] + near[pictures.path.parent]
        counts = {labels: len(pictures.stems.keys() & labels.named(".txt").keys()) for labels in tried}
        ranks = {
            labels: closeness(labels.path, pictures.path)
            for labels, count in counts.items()
            if count and (split is None or tree.split_of(labels.path) in fitting) and _has_rows(pictures, labels)
        }
        if ranks:
            best, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
            if others and ranks[others[0]] == ranks[best] and not best.is_same(others[0]):
                raise LookonceError(
                    f"{best.path} and {others[0].path} both have labels for the pictures in {pictures.path}. "
                    "Move one of the two folders out of the dataset."
                )
            found[pictures] = best
            used[best] += counts[best]
    # A few names may agree by chance.
    return {pictures: labels for pictures, labels in found.items() if 2 * used[labels] >= len(labels.named(".txt"))}


def _has_rows(pictures: Folder, labels: Folder) -> bool:
    """Whether the pictures' text files are labels, and not captions."""
    for name in filter(None, map(labels.named(".txt").get, pictures.stems)):
        try:
            lines = read_lines(labels.path / name, MAX_LABEL_BYTES)
        except LookonceError:
            continue
        for values in filter(None, (row_values(text) for _, text in lines)):
            return len(values) >= 5 and math.isfinite(sum(values))
    return False


def check_label_folders(label_folders: LabelFolders, findings: Findings) -> None:
    """Name the label files that have no picture. Refuse one that two pictures share, and many under wrong names."""
    owners: dict[Folder, dict[str, Folder]] = defaultdict(dict)
    without: Counter[Folder] = Counter()
    for pictures, labels in label_folders.items():
        owned = owners[labels]
        for picture in pictures.pictures.values():
            if (name := label_name(pictures, labels, picture)) is None:
                without[labels] += 1
            elif not (other := owned.setdefault(name, pictures)).is_same(pictures):
                raise LookonceError(
                    f"{labels.path / name} could label a picture in {other.path} or one in {pictures.path}. "
                    "Give each folder of pictures its own folder of labels."
                )
    for labels, owned in owners.items():
        strays = [name for stem, name in labels.named(".txt").items() if name not in owned and _may_be_label(stem)]
        if min(len(strays), without[labels]) >= max(_MANY, len(owned)):
            raise LookonceError(
                f"{labels.path} has {len(strays):,} label files with no picture of the same name, such as {strays[0]}, "
                f"while {without[labels]:,} pictures have no label file and would count as background. "
                "Give each label file its picture's name."
            )
        for name in strays:
            findings.problem(labels.path / name, None, "has no picture of the same name")


def _may_be_label(stem: str) -> bool:
    is_list = is_split_name(stem) and not stem[-1].isdigit()
    return not (is_list or is_names_file(f"{stem}.txt") or stem.lower().startswith(("readme", "license")))
