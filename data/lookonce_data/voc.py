"""Pascal VOC: an XML file a picture, and splits in ImageSets or in folder names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from xml.etree.ElementTree import Element

from lookonce.errors import LookonceError
from lookonce_data.folders import UNSPLIT, Folder, Tree, split_named, stem_of, written_parts
from lookonce_data.labels import UNLISTED, Box, Contents, Entry, Findings, Labels
from lookonce_data.lists import first_rows, is_for_another_task, split_lists, stems_in
from lookonce_data.matching import closeness, find_pictures
from lookonce_data.parsing import UnreadableError, class_name, number, read_lines, read_xml, require_class_count
from lookonce_data.prefetch import prefetched

_CORNERS = ("xmin", "ymin", "xmax", "ymax")

Entries = dict[str, Entry | None]  # an XML file's stem → its entry, or None if it is unusable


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

    _give_each_picture_one_file(by_folder, findings)
    described = {entry.picture for entry in entries}
    with_xml = {stem for folder in by_folder.values() for stem, entry in folder.items() if entry is None}
    for path in dict.fromkeys(entry.picture.parent for entry in entries):
        for name_key, name in tree.folder(path).pictures.items():
            if stem_of(name_key) not in with_xml and path / name not in described:
                findings.problem(path / name, None, "has no XML file")
    return Contents("voc", class_names, _splits(tree, by_folder, findings))


def _read_folder(tree: Tree, folder: Folder, class_ids: dict[str, int], findings: Findings) -> Entries:
    """Empty if none of the folder's XML files is VOC's."""
    entries: Entries = {}
    parsed: list[tuple[str, str, Labels]] = []
    files = [(stem, folder.path / name) for stem, name in folder.named(".xml").items()]
    for stem, file in prefetched(files, lambda pair: pair[1:]):
        try:
            root = read_xml(file)
            if root.tag.lower() == "annotation" or root.find("object") is not None:
                entries[stem] = None
                filename = "".join(written_parts(_text(root, "filename"))[-1:])
                parsed.append((stem, filename, _labels(file, root, class_ids, findings)))
        except UnreadableError as error:
            findings.problems.append(error.problem)
            entries[stem] = None
    if not parsed:
        return {}

    # Files get renamed in pairs while the filename field stays, so that field is only a second choice.
    source, split = parsed[0][2].file, tree.split_of(folder.path)
    here = folder.path.relative_to(tree.root)  # the pictures' folders may mirror these
    pictures = find_pictures(tree, [f"{here}/{stem}" for stem, _, _ in parsed], source, split)
    lost = [index for index, picture in enumerate(pictures) if picture is None]
    fields = [parsed[index][1] and f"{here}/{parsed[index][1]}" for index in lost]
    taken = set(pictures)
    for index, picture in zip(lost, find_pictures(tree, fields, source, split), strict=True):
        if picture not in taken:
            pictures[index] = picture
            taken.add(picture)
    for (stem, filename, labels), picture in zip(parsed, pictures, strict=True):
        if picture is None:
            findings.problem(labels.file, None, "has no picture of the same name")
            continue
        if filename != picture.name and stem_of(filename) == stem:  # the field does tell a.png from a.jpg
            picture = picture.with_name(tree.folder(picture.parent).pictures.get(filename, picture.name))
        entries[stem] = Entry(picture, labels)
    return entries


def _give_each_picture_one_file(by_folder: dict[Path, Entries], findings: Findings) -> None:
    """Of XML files that led to one picture, copies count once. Where they differ, the nearest is the picture's own."""
    claims: dict[Path, list[tuple[Path, str, Entry]]] = defaultdict(list)
    for path, entries in by_folder.items() if len(by_folder) > 1 else ():
        for stem, entry in entries.items():
            if entry:
                claims[entry.picture].append((path, stem, entry))
    for picture, rivals in claims.items():
        if len(rivals) == 1:
            continue
        nearness = {path: closeness(path, picture.parent) for path, _, _ in rivals}
        (home, _, own), *others = sorted(rivals, key=lambda rival: nearness[rival[0]], reverse=True)
        for path, stem, entry in others:
            ours, theirs = own.labels, entry.labels
            assert isinstance(ours, Labels) and isinstance(theirs, Labels)
            if {box[:5] for box in ours.boxes} == {box[:5] for box in theirs.boxes}:
                by_folder[path][stem] = own
            elif nearness[path] < nearness[home]:
                by_folder[path][stem] = None
                findings.problem(theirs.file, None, f"has no picture of its own: {ours.file} describes {picture}")
            else:
                raise LookonceError(
                    f"{ours.file} and {theirs.file} describe {picture} differently. "
                    "Move one of their two folders out of the dataset."
                )


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _labels(file: Path, root: Element, class_ids: dict[str, int], findings: Findings) -> Labels:
    boxes = []
    locate = partial(_locate, file)
    objects = _objects(root)
    for at, element in enumerate(objects):  # a `part` has a name and a box too, one level down
        name, corners = class_name(_text(element, "name")), element.find("bndbox")
        if not name or corners is None:
            findings.problem(file, locate(at)[0], f"the object has no {'bndbox' if name else 'name'}")
            continue
        x1, y1, x2, y2 = [number(corners.findtext(corner)) for corner in _CORNERS]
        difficult = _text(element, "difficult").lower() in ("1", "1.0", "true")
        boxes.append(Box(x1, y1, x2, y2, class_ids.setdefault(name, len(class_ids)), at, difficult))
    if not boxes and (objects or any(element.tag.lower() in ("bndbox", "xmin") for element in root.iter())):
        raise UnreadableError(file, None, "has no usable <object>, so its picture is left out")
    require_class_count(len(class_ids), file.parent)
    size = root.find("size")
    stated = None if size is None else (number(size.findtext("height")), number(size.findtext("width")))
    return Labels(file, boxes, stated_size=stated, locate=locate)


def _objects(root: Element) -> list[Element]:
    return root.findall("object") or root.findall("*/object")


def _locate(file: Path, at: int) -> tuple[int | None, str]:
    return _object_lines(file, file.stat().st_mtime_ns)[at], "the box"


@lru_cache(maxsize=1)
def _object_lines(file: Path, _version: int) -> list[int]:
    lines: dict[Element, int] = {}
    return [lines[element] for element in _objects(read_xml(file, lines))]


def _splits(tree: Tree, by_folder: dict[Path, Entries], findings: Findings) -> dict[str, list[Entry]]:
    """Splits of the same name in several years are joined."""
    splits: dict[str, list[Entry]] = defaultdict(list)
    in_lists: set[Path] = set()
    for scope, lists in _lists(tree, {stem for entries in by_folder.values() for stem in entries}).items():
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
                findings.note(UNLISTED, entry.picture)
            else:
                splits[split or UNSPLIT].append(entry)
    return splits


def _listed_entries(file: Path, by_stem: dict[str, list[Entry | None]], findings: Findings) -> Iterator[Entry]:
    # A row is a stem or a path, which may have spaces. In some files the rows go on, with a flag or boxes.
    rows = read_lines(file)
    has_columns = not any(stem in by_stem for _, text in rows for stem in stems_in(text))
    for line, text in rows:
        first = _first_column(text)
        if (has_columns or stem_of(first) != first) and not any(stem in by_stem for stem in stems_in(text)):
            text = first
        stems = [stem for stem in stems_in(text) if stem in by_stem]
        if not stems:
            findings.problem(file, line, f"{text[:80]!r} has no XML file")
            continue
        found = [entry for entry in by_stem[stems[0]] if entry]
        steps = written_parts(text)[-2:-1]
        yield from [entry for entry in found if (entry.picture.parent.name,) == steps] or found


def _first_column(row: str) -> str:
    return row.split(maxsplit=1)[0]


def _is_about_a_class(file: Path, texts: dict[str, str]) -> bool:
    """CVAT writes cat_default.txt, with a flag a picture, beside default.txt."""
    label, _, subset = file.stem.rpartition("_")
    return bool(label) and subset in texts and all(row.endswith((" 1", " 0", " -1")) for row in first_rows(file))


def _lists(tree: Tree, xml_stems: set[str]) -> dict[Path, list[tuple[str, Path]]]:
    """The folder that each group of list files covers → (split, file)."""

    def is_known(row: str) -> bool:
        return not xml_stems.isdisjoint((*stems_in(row), *stems_in(_first_column(row))))

    found: dict[Path, list[tuple[str, Path]]] = {}
    for folder in tree.folders:
        if is_for_another_task(tree, folder):
            continue
        lists, scope = split_lists(tree, folder, is_known), folder.path
        if "imagesets" in (step.lower() for step in folder.path.relative_to(tree.root).parts):
            scope = folder.path.parents[folder.path.name.lower() == "main"]
            texts = folder.named(".txt")
            lists += [
                (stem, folder.path / name)
                for stem, name in texts.items()
                if not split_named(stem) and not _is_about_a_class(folder.path / name, texts)
            ]
        if lists:
            found.setdefault(scope, []).extend(lists)
    # A converter's leftover train.txt gives way to ImageSets.
    official_lists = {
        scope: kept for scope, lists in found.items() if (kept := [one for one in lists if one[1].parent != scope])
    }
    return official_lists or found
