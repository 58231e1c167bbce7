"""From what a user types to sources: locations, their names, and files that list them."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.video.passwords import redact
from lookonce.video.source import Source

SourceLike = Source | str | int | os.PathLike[str]

MAX_LIVE_SOURCES = 256
MAX_LIST_BYTES = 2**24

_OPTIONS = tuple(field.name for field in fields(Source) if field.init and field.name != "name")
_NAMED = re.compile(r"([\w.-]+)\s*=\s*(.+)", re.DOTALL)


def parse_sources(given: SourceLike | Iterable[SourceLike], **options: Any) -> list[Source]:
    """Sources from locations, `NAME=LOCATION`s, and .yaml or .txt files that list them.

    `options` are `Source`'s. They apply to each source that is given as text and does not set its own.
    Cameras that would share a label get `#2`, `#3`... after it.
    """
    sources: list[Source] = []
    for item in [given] if isinstance(given, Source | str | int | os.PathLike) else given:
        if isinstance(item, Source):
            sources.append(item)
        elif is_source_list(str(item)):
            sources += _read_list(Path(str(item)), options)
        else:
            name, location = _split_name(str(item))
            sources.append(Source(location, name, **options))
    if not sources:
        raise InvalidValueError("There is no source; expected at least one file, folder or camera.")
    if (count := sum(source.live for source in sources)) > MAX_LIVE_SOURCES:
        raise InvalidValueError(f"There are {count:,} live sources; the limit is {MAX_LIVE_SOURCES}.")
    return _with_unique_labels(sources)


def is_source_list(text: str) -> bool:
    return text.lower().endswith((".yaml", ".yml", ".txt", ".streams")) and os.path.isfile(text)  # noqa: PTH113


def _split_name(text: str, folder: Path = Path()) -> tuple[str | None, str]:
    named = _NAMED.fullmatch(text)
    return (named[1], named[2]) if named and not os.path.lexists(folder / text) else (None, text)


def _with_unique_labels(sources: list[Source]) -> list[Source]:
    names = Counter(source.label for source in sources if source.name)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InvalidValueError(f"Two sources are named {repeated[0]!r}. Give each a name of its own.")
    taken, unique = set(names), []
    for source in sources:
        if not source.name and (source.live or source.kind == "pipeline"):
            label, copy = source.label, 1
            while label in taken:
                copy += 1
                label = f"{source.label}#{copy}"
            taken.add(label)
            source = replace(source, name=label) if copy > 1 else source
        unique.append(source)
    return unique


def _read_list(path: Path, options: dict[str, Any]) -> list[Source]:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise LookonceError(f"{path} is over the limit of {MAX_LIST_BYTES:,} bytes for a list of sources.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LookonceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    entries: list[tuple[str | None, Any]]
    if path.suffix.lower() in (".yaml", ".yml"):
        entries = _yaml_entries(path, text)
    else:
        lines = (line.strip() for line in text.splitlines())
        entries = [_split_name(line, path.parent) for line in lines if line and not line.startswith("#")]
    if not entries:
        raise LookonceError(f"{path} lists no sources; expected lines such as `door: rtsp://host/stream`.")
    sources = []
    for number, (name, entry) in enumerate(entries, 1):
        try:
            sources.append(_listed_source(name, entry, path.parent, options))
        except InvalidValueError as error:
            raise InvalidValueError(f"{path}, source {number}: {error}") from None
    return sources


def _yaml_entries(path: Path, text: str) -> list[tuple[str | None, Any]]:
    import yaml

    expected = "expected `NAME: LOCATION` lines, or `NAME:` with `location:` and options indented by spaces below it"
    try:
        # Every value stays text: YAML would read `off` as false, and the frame size `0x10` as 16.
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)  # YAML's own message quotes the line, password and all
        where = f" at line {mark.line + 1}" if mark else ""
        raise LookonceError(f"{path} is not valid YAML{where}; {expected}.") from None

    def plain(node: Any, depth: int = 0) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if depth < 3 and isinstance(node, yaml.SequenceNode) and (depth == 0 or len(node.value) <= 4):
            return [plain(item, depth + 1) for item in node.value]
        if depth < 2 and isinstance(node, yaml.MappingNode):
            pairs = {plain(key, 3): plain(value, depth + 1) for key, value in node.value}
            if len(pairs) == len(node.value):
                return pairs
            raise LookonceError(f"{path} has the same key twice, in the block at line {node.start_mark.line + 1}.")
        raise LookonceError(f"{path} has something else at line {node.start_mark.line + 1}; {expected}.")

    listed = plain(root) if root else {}
    if isinstance(listed, str):
        raise LookonceError(f"{path} holds one piece of text; {expected}.")
    return (
        list(listed.items())
        if isinstance(listed, dict)
        else [_split_name(each, path.parent) if isinstance(each, str) else (None, each) for each in listed]
    )


def _listed_source(name: str | None, entry: Any, folder: Path, options: dict[str, Any]) -> Source:
    own = {key.replace("-", "_"): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    name, location = own.pop("name", name), own.pop("location", None if own else entry)
    if unknown := [key for key in own if key not in _OPTIONS]:
        raise InvalidValueError(f"{redact(unknown[0])!r} is not an option; expected {', '.join(_OPTIONS)}.")
    if not isinstance(location, str):
        raise InvalidValueError("It has no location; expected a line such as `location: rtsp://host/stream`.")
    source = Source(location, name, **{**options, **{key: _typed(value) for key, value in own.items()}})
    if source.kind == "files":
        return replace(source, location=str(folder / os.path.expanduser(location)))  # noqa: PTH111
    return source


def _typed(value: Any) -> Any:
    """A number or a truth value from its text."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]*)?", value):
        return float(value) if "." in value else int(value)
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower(), value)
