"""Pascal VOC: an XML file a picture, and splits in ImageSets or in folder names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from xml.etree.ElementTree import Element

from lookonce_data.folders import UNSPLIT, Folder, Tree, is_split_name, split_named, stem_of, written_parts
from lookonce_data.labels import Box, Contents, Entry, Findings, Labels
from lookonce_data.parsing import UnreadableError, class_name, number, read_lines, read_xml, require_class_count
from lookonce_data.prefetch import prefetched

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(tree: Tree, findings: Findings) -> Contents | None:
    """The VOC dataset in `tree`, or None if it holds no VOC XML."""
    class_ids: dict[str, int] = {}  # in order of appearance, until all are known
    own = Findings()  # some other program's XML is no problem of a dataset in another format
    by_folder = {
        folder.path: _read_folder(tree, folder, class_ids, own) for folder in tree.folders if folder.named(".xml")
    }
    by_folder = {path: entries for path, entries in by_folder.items() if entries}
    if not by_folder:
        findings.near_misses += own.problems
        return None
    findings.problems += own.problems

    class_names = tuple(sorted(class_ids))
    position = {name: index for index, name in enumerate(class_names)}
    sorted_id = [position[name] for name in class_ids]
    entries = [entry for folder in by_folder.values() for entry in folder.values() if entry]
    for entry in entries:
        assert isinstance(entry.labels, Labels)
        entry.labels.boxes[:] = [Box(*box[:4], sorted_id[box.class_id], *box[5:]) for box in entry.labels.boxes]

    described = {entry.picture for entry in entries}
    with_xml = {stem for folder in by_folder.values() for stem, entry in folder.items() if entry is None}
    for path in dict.fromkeys(entry.picture.parent for entry in entries):
        for stem, name in sorted(tree.folder(path).stems.items()):
            if stem not in with_xml and path / name not in described:
                findings.problem(path / name, None, "has no XML file")
    return Contents("voc", class_names, _splits(tree, by_folder, findings))


def _read_folder(tree: Tree, folder: Folder, class_ids: dict[str, int], findings: Findings) -> dict[str, Entry | None]:
    """Each XML file's stem → its entry, or None if it is unusable. Empty if none of them is VOC's."""
    entries: dict[str, Entry | None] = {}
    parsed: list[tuple[str, str, Labels]] = []
    files = [(stem, folder.path / name) for stem, name in folder.named(".xml").items()]
    for stem, file in prefetched(files, lambda pair: pair[1:]):
        try:
            root = read_xml(file)
        except UnreadableError as error:
            findings.problems.append(error.problem)
            entries[stem] = None
            continue
        if root.tag.lower() == "annotation" or root.find("object") is not None:
            entries[stem] = None
            parsed.append((stem, _text(root, "filename"), _labels(file, root, class_ids, findings)))
    if not parsed:
        return {}

    # Files get renamed in pairs while the filename field stays, so that field is only a second choice.
    source, split = parsed[0][2].file, tree.split_of(folder.path)
    here = folder.path.relative_to(tree.root)  # the pictures' folders may mirror these
    pictures = tree.find_pictures([f"{here}/{stem}" for stem, _, _ in parsed], source, split)
    lost = [index for index, picture in enumerate(pictures) if picture is None]
    fields = ["/".join((str(here), *written_parts(parsed[index][1])[-1:])) for index in lost]
    taken = set(pictures)
    for index, picture in zip(lost, tree.find_pictures(fields, source, split), strict=True):
        if picture not in taken:
            pictures[index] = picture
            taken.add(picture)
    for (stem, _, labels), picture in zip(parsed, pictures, strict=True):
        if picture is None:
            findings.problem(labels.file, None, "has no picture of the same name")
        else:
            entries[stem] = Entry(picture, labels)
    return entries


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _labels(file: Path, root: Element, class_ids: dict[str, int], findings: Findings) -> Labels:
    boxes = []
    locate = partial(_locate, file)
    for at, element in enumerate(root.findall("object")):  # a `part` has a name and a box too, one level down
        name, corners = class_name(_text(element, "name")), element.find("bndbox")
        if not name or corners is None:
            findings.problem(file, locate(at)[0], f"the object has no {'bndbox' if name else 'name'}")
            continue
        x1, y1, x2, y2 = [number(corners.findtext(corner)) for corner in _CORNERS]
        difficult = _text(element, "difficult").lower() in ("1", "1.0", "true")
        boxes.append(Box(x1, y1, x2, y2, class_ids.setdefault(name, len(class_ids)), at, difficult))
    require_class_count(len(class_ids), file.parent)
    size = root.find("size")
    stated = None if size is None else (number(size.findtext("height")), number(size.findtext("width")))
    return Labels(file, boxes, stated_size=stated, locate=locate)


def _locate(file: Path, at: int) -> tuple[int | None, str]:
    return _object_lines(file, file.stat().st_mtime_ns)[at], "the box"


@lru_cache(maxsize=1)
def _object_lines(file: Path, _version: int) -> list[int]:
    lines: dict[Element, int] = {}
    return [lines[element] for element in read_xml(file, lines).findall("object")]


def _splits(tree: Tree, by_folder: dict[Path, dict[str, Entry | None]], findings: Findings) -> dict[str, list[Entry]]:
    """Splits of the same name in several years are joined."""
    splits: dict[str, list[Entry]] = defaultdict(list)
    in_lists: set[Path] = set()
    for scope, lists in _lists(tree).items():
        folders = [path for path in by_folder if path.is_relative_to(scope)] or list(by_folder)
        in_lists.update(folders)
        for name, file in lists:
            by_stem: dict[str, list[Entry | None]] = defaultdict(list)
            # Where folders are named for splits too, their files may have the same names.
            for path in [path for path in folders if tree.split_of(path) == name] or folders:
                for stem, entry in by_folder[path].items():
                    by_stem[stem].append(entry)
            splits[name] += _listed_entries(file, by_stem, findings)

    used = {entry for entries in splits.values() for entry in entries}
    has_lists = set(splits) if used else set()
    for path, entries in by_folder.items():
        split = tree.split_of(path)
        for entry in entries.values():
            if entry is None or entry in used:
                continue
            if used and path in in_lists and (split is None or split in has_lists):
                findings.note("Labelled pictures that no split lists", entry.picture)
            else:
                splits[split or UNSPLIT].append(entry)
    return splits


def _listed_entries(file: Path, by_stem: dict[str, list[Entry | None]], findings: Findings) -> Iterator[Entry]:
    for line, text in read_lines(file):
        # A row is a stem, a path, or a picture's path and its XML's.
        names = [parts[-1] for parts in map(written_parts, (text, text.split()[0])) if parts]
        stems = [stem for name in names for stem in (name, stem_of(name), name.removesuffix(".xml")) if stem in by_stem]
        if not stems:
            findings.problem(file, line, f"{text[:80]!r} has no XML file")
            continue
        found = [entry for entry in by_stem[stems[0]] if entry]
        steps = written_parts(text)[-2:-1]
        yield from [entry for entry in found if (entry.picture.parent.name,) == steps] or found


def _lists(tree: Tree) -> dict[Path, list[tuple[str, Path]]]:
    """The folder that each group of list files covers → (split, file)."""
    found: dict[Path, list[tuple[str, Path]]] = defaultdict(list)
    for folder in tree.folders:
        steps = [step.lower() for step in folder.path.relative_to(tree.root).parts]
        official = steps[-2:] == ["imagesets", "main"] or steps[-1:] == ["imagesets"]
        if "imagesets" in steps and not official:
            continue  # Layout, Segmentation and Action list other tasks' pictures
        scope = folder.path.parents[steps[-1] == "main"] if official else folder.path
        for stem, name in folder.named(".txt").items():
            if is_split_name(stem) and stem not in folder.stems:
                found[scope].append((split_named(stem) or stem, folder.path / name))
            elif official and not split_named(stem):  # `cat_train.txt` is about one class
                found[scope].append((stem, folder.path / name))
    # A converter's leftover train.txt gives way to ImageSets.
    official_lists = {
        scope: kept for scope, lists in found.items() if (kept := [one for one in lists if one[1].parent != scope])
    }
    return official_lists or found
