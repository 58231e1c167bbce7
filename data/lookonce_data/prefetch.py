"""Asking the disk for files a little before they are read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")

_AHEAD = 128
_EDGE_BYTES = 16_384  # a whole label file, or a picture's header


def prefetched(items: Sequence[Item], files_of: Callable[[Item], Iterable[Path | None]]) -> Iterator[Item]:
    """`items`, while the kernel fetches both ends of the next ones' files.

    A dataset is many small reads, and one that is not yet cached would wait for each in turn.
    """
    for start in range(-_AHEAD, len(items), _AHEAD):
        if hasattr(os, "posix_fadvise"):  # macOS lacks it
            for item in items[start + _AHEAD : start + 2 * _AHEAD]:
                for file in filter(None, files_of(item)):
                    _fetch_ends(file)
        yield from items[max(start, 0) : start + _AHEAD]


def _fetch_ends(file: Path) -> None:
    with suppress(OSError), file.open("rb", buffering=0) as opened:  # whoever reads it reports the error
        size = opened.seek(0, os.SEEK_END)
        os.posix_fadvise(opened.fileno(), 0, _EDGE_BYTES, os.POSIX_FADV_WILLNEED)
        if size > _EDGE_BYTES:
            os.posix_fadvise(opened.fileno(), size - 64, 64, os.POSIX_FADV_WILLNEED)
