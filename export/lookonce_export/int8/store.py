"""The statistics that calibration keeps between runs, so that another budget does not measure them again."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce import atomic

Arrays = Mapping[str, NDArray[Any]]

_VERSION = 2  # raise it when anything that is stored would come out otherwise


class Store:
    """Named results in one .npz file. Whatever was stored under another `key`, or is damaged, is measured anew."""

    def __init__(self, path: Path, key: str) -> None:
        self.path = path
        self._key = f"{_VERSION}:{key}"
        self._results: dict[str, dict[str, NDArray[Any]]] = {}
        self._changed = False
        try:
            with np.load(path) as stored:
                if str(stored["key"]) == self._key:
                    for entry in stored.files:
                        name, _, part = entry.partition(":")
                        self._results.setdefault(name, {})[part] = stored[entry]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            self._results.clear()

    def arrays(self, name: str, measure: Callable[[], Arrays]) -> Arrays:
        if name not in self._results:
            self._results[name] = dict(measure())
            self._changed = True
        return self._results[name]

    def number(self, name: str, measure: Callable[[], float]) -> float:
        return float(self.arrays(name, lambda: {"": np.array(measure())})[""])

    def rows(self, name: str, measure: Callable[[], Iterable[Sequence[NDArray[Any]]]]) -> list[list[NDArray[Any]]]:
        """The same few arrays for each picture. They are stored end to end, since each entry of a zip file is slow."""

        def joined() -> Arrays:
            columns = list(zip(*measure(), strict=True))
            ends = np.cumsum([list(map(len, column)) for column in columns], axis=1)
            return {"ends": ends, **{str(index): np.concatenate(column) for index, column in enumerate(columns)}}

        stored = self.arrays(name, joined)
        columns = (np.split(stored[str(index)], ends[:-1]) for index, ends in enumerate(stored["ends"]))
        return [list(row) for row in zip(*columns, strict=True)]

    def save(self) -> None:
        if not self._changed:
            return
        entries: dict[str, Any] = {
            f"{name}:{part}": array
            for name, result in self._results.items()
            for part, array in result.items()
            if name != "key"
        }
        packed = io.BytesIO()
        np.savez(packed, key=self._key, **entries)
        atomic.write_file(self.path, packed.getvalue())
        self._changed = False
