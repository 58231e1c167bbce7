"""JSON Lines: one unbuffered write a frame, so that a reader only ever sees whole lines."""

from __future__ import annotations

import json
import os
import select
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from lookonce.video.results import Result
from lookonce.video.rotation import Shelf
from lookonce.video.writer import cannot_write

STDOUT = "-"


class JsonLines:
    """Writes to a file, or to stdout for `-`. With a `cap_bytes`, the file rotates and an earlier one is kept.

    Raises `BrokenPipeError` when the reader of a pipe has gone. While a pipe is full, it waits until `stopping()`.
    """

    def __init__(self, path: Path, cap_bytes: float | None, stopping: Callable[[], bool]) -> None:
        self._path, self._stopping = path, stopping
        self._shelf = Shelf(path, cap_bytes) if cap_bytes else None
        self._file = -1
        self._open()

    def __call__(self, result: Result) -> None:
        line = (json.dumps(result.to_json(), check_circular=False) + "\n").encode()
        if self._shelf and self._size and self._size + len(line) > self._shelf.part_bytes:
            self.close()
            self._open()
        while self._is_pipe and not select.select([], [self._file], [], 0.1)[1]:
            if self._stopping():
                return
        written = 0
        try:
            while written < len(line):
                written += os.write(self._file, line[written:])
        except BrokenPipeError:
            raise
        except OSError as error:
            if written and stat.S_ISREG(os.fstat(self._file).st_mode):
                os.ftruncate(self._file, os.lseek(self._file, -written, os.SEEK_CUR))
            raise cannot_write("stdout" if str(self._path) == STDOUT else self._path, error) from error
        self._size += written

    def close(self) -> None:
        file, self._file = self._file, -1
        if file >= 0:
            os.close(file)

    def _open(self) -> None:
        if self._shelf:
            self._shelf.set_aside()
        if str(self._path) == STDOUT:
            sys.stdout.flush()
            self._file = os.dup(1)
        else:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._size = 0
        self._is_pipe = os.name == "posix" and stat.S_ISFIFO(os.fstat(self._file).st_mode)
