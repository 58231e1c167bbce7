"""Numbered files that stay under a size cap, for outputs that never end."""

from __future__ import annotations

import re
from collections import deque
from pathlib import Path

PARTS = 10
"""A growing file is set aside when it reaches this fraction of its cap."""


def numbered(path: Path, number: int) -> Path:
    """`out.000012.mp4` for `out.mp4`."""
    return path.with_name(f"{path.stem}.{number:06d}{path.suffix}")


def find_numbered(path: Path) -> dict[int, Path]:
    """The files that `numbered` names, in order."""
    pattern = re.compile(rf"{re.escape(path.stem)}\.([0-9]{{6,}}){re.escape(path.suffix)}")
    matches = [pattern.fullmatch(each.name) for each in path.parent.iterdir()] if path.parent.is_dir() else []
    return dict(sorted((int(match[1]), path.with_name(match[0])) for match in matches if match))


def marker_of(path: Path) -> Path:
    """A hidden file that says that `path` and its numbered files are a camera's output, which may be deleted."""
    return path.with_name(f".{path.name}.lookonce")


class Shelf:
    """The numbered files beside `path`, this run's and earlier runs'. The oldest go when they outgrow `cap_bytes`.

    Numbers order them, not dates: a Jetson with no clock battery wakes up in 1970.
    """

    def __init__(self, path: Path, cap_bytes: float) -> None:
        self.path, self.cap_bytes = path, cap_bytes
        marker_of(path).touch()
        earlier = find_numbered(path)
        self._files = deque((number, file.stat().st_size) for number, file in earlier.items())
        self._total_bytes = sum(size for _, size in self._files)
        self._next = max(earlier, default=-1) + 1

    def add(self, file: Path, *, spare_bytes: float = 0) -> None:
        """Rename `file` to the next number, and delete the oldest until `spare_bytes` of the cap are free."""
        size = file.stat().st_size
        file.rename(numbered(self.path, self._next))
        self._files.append((self._next, size))
        self._next += 1
        self._total_bytes += size
        while self._total_bytes > self.cap_bytes - spare_bytes and len(self._files) > 1:
            oldest, size = self._files.popleft()
            numbered(self.path, oldest).unlink(missing_ok=True)
            self._total_bytes -= size

    @property
    def part_bytes(self) -> float:
        return self.cap_bytes / PARTS

    def set_aside(self) -> None:
        """Make way for a new file at `path`, with room for it to grow somewhat past its share."""
        if self.path.is_file() and self.path.stat().st_size:
            self.add(self.path, spare_bytes=2 * self.part_bytes)
