"""Annotation files as text, JSON, YAML or XML, within their limits."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml

from lookonce.errors import LookonceError
from lookonce.spec import MAX_CLASSES
from lookonce_data.samples import Problem

MAX_LABEL_BYTES = 16 * 2**20  # one picture's XML or txt
MAX_LIST_BYTES = 256 * 2**20
MAX_JSON_BYTES = 2 * 2**30
MAX_YAML_BYTES = 2**20
MAX_YAML_ALIASES = 16

# Terminal colours, control characters that are not spaces, zero-width spaces, stray BOMs and half characters.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")
_QUOTED_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\[^"\n]*"')  # YAML would read a line break and a tab in "D:\new\train"


class UnreadableError(LookonceError):
    """A file that cannot be parsed. Where it describes one picture, the dataset goes on without that picture."""

    def __init__(self, file: Path, line: int | None, message: str) -> None:
        self.problem = Problem(file, line, message)
        super().__init__(f"{self.problem}. Check the file, or export it again.")


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    try:
        if (size := path.stat().st_size) > limit_bytes:
            raise LookonceError(
                f"{path} has {size:,} bytes, over the limit of {limit_bytes // 2**20:,} MiB for such a file. "
                "Check that it is an annotation file, and split it if so."
            )
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(path, None, f"cannot be read ({error.strerror})") from error


def read_text(path: Path, limit_bytes: int) -> str:
    content = read_bytes(path, limit_bytes)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError as error:
        raise UnreadableError(path, None, "is not UTF-8 or UTF-16 text") from error


def read_lines(path: Path, limit_bytes: int = MAX_LIST_BYTES) -> list[tuple[int, str]]:
    """(line number, stripped text) of each line that is not blank."""
    lines = map(str.strip, read_text(path, limit_bytes).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def parse_json(path: Path, content: bytes) -> Any:
    try:
        return json.loads(content, object_hook=_without_masks)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise UnreadableError(path, getattr(error, "lineno", None), f"is not valid JSON ({cause})") from error


def _without_masks(record: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of a COCO file, and would take gigabytes as Python lists."""
    if record.get("bbox"):
        record.pop("segmentation", None)
    return record


class _TextLoader(yaml.BaseLoader):
    """Keeps every scalar as text, so that classes named `no` or `007` keep their names, and counts aliases."""

    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_YAML_ALIASES:
            raise OverflowError
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        numbers: set[str] = set()
        for name, _ in node.value:
            if isinstance(name.value, str) and name.value.isdecimal():
                if name.value in numbers:  # YAML would keep the later of two names for a class
                    raise yaml.MarkedYAMLError(problem=f"{name.value} is a key twice", problem_mark=name.start_mark)
                numbers.add(name.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    text = read_text(path, MAX_YAML_BYTES).expandtabs()  # PyYAML takes no tab for a space
    text = _QUOTED_WINDOWS_PATH.sub(lambda found: found[0].replace("\\", "/"), text)
    try:
        return yaml.load(text, _TextLoader)
    except OverflowError as error:
        raise LookonceError(
            f"{path} is over the limit of {MAX_YAML_ALIASES} YAML aliases (`*name`). Write their values out."
        ) from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise UnreadableError(path, mark.line + 1 if mark else None, f"is not valid YAML ({cause})") from error


def read_xml(path: Path, lines: dict[Element, int] | None = None) -> Element:
    """The root element. Given `lines`, this fills it with each element's line, which is three times slower."""

    def refuse_entities(*_: object) -> None:
        raise LookonceError(f"{path} declares XML entities, which can expand without limit. Remove its DOCTYPE.")

    def start(tag: str, attributes: dict[str, str]) -> None:
        assert lines is not None
        lines[tree.start(tag, attributes)] = parser.CurrentLineNumber

    tree, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = tree.start if lines is None else start
    parser.EndElementHandler = tree.end
    parser.CharacterDataHandler = tree.data
    parser.EntityDeclHandler = refuse_entities
    try:
        parser.Parse(read_bytes(path, MAX_LABEL_BYTES), True)
    except expat.ExpatError as error:
        raise UnreadableError(path, error.lineno, f"is not valid XML ({expat.ErrorString(error.code)})") from error
    except (ValueError, LookupError) as error:
        raise UnreadableError(path, 1, f"is in an encoding that cannot be read ({error})") from error
    return tree.close()


def number(value: Any) -> float:
    """`value` as a float, or NaN if it is not a number."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def class_name(text: str) -> str:
    """A name as it looks on a screen, so that two that look alike are one class."""
    if text.isascii() and text.isprintable():
        return " ".join(text.split())
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def require_class_count(count: float, where: object) -> None:
    if count > MAX_CLASSES:
        raise LookonceError(f"{where} has {count:,.0f} classes, over the limit of {MAX_CLASSES:,}. Merge or drop some.")
