"""One labelled picture, and what can be wrong with one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """A picture and its boxes, as parallel arrays. Sizes and boxes are those of `read_picture(path)`."""

    path: Path
    height: int
    width: int
    xyxy: NDArray[np.float32]  # (N, 4) in pixels, inside the picture, none empty
    class_id: NDArray[np.int64]  # (N,) into the dataset's `class_names`
    difficult: NDArray[np.bool_]  # (N,) VOC's flag: neither a hit nor a miss when scored
    crowd: NDArray[np.bool_]  # (N,) COCO's flag: a region of many objects, not an object
    area: NDArray[np.float64] | None = None  # (N,) COCO's mask areas, which sort objects into sizes
    image_id: int | str | None = None  # COCO's

    @property
    def counted(self) -> NDArray[np.bool_]:
        """Which boxes a detector is expected to find."""
        return ~(self.difficult | self.crowd)

    def with_classes(self, new_id: NDArray[np.int64]) -> Sample:
        """A copy in which class `c` is `new_id[c]`, without the boxes for which that is negative."""
        class_id = new_id[self.class_id]
        keep = class_id >= 0
        return replace(
            self,
            xyxy=self.xyxy[keep],
            class_id=class_id[keep],
            difficult=self.difficult[keep],
            crowd=self.crowd[keep],
            area=None if self.area is None else self.area[keep],
        )


@dataclass(frozen=True, slots=True)
class Problem:
    """Something unusable, which was left out."""

    file: Path
    line: int | None  # from 1
    message: str

    def __str__(self) -> str:
        return f"{place(self.file, self.line)}: {self.message}"


def first_of(problems: Sequence[Problem]) -> str:
    """A sentence to end an error with, if there are problems."""
    if len(problems) > 1:
        return f" The first of {len(problems):,} problems: {problems[0]}."
    return f" The problem: {problems[0]}." if problems else ""


def place(file: Path, line: int | None) -> str:
    """`file:line`, as editors open it."""
    return str(file) if line is None else f"{file}:{line}"


def listed(names: Iterable[object], limit: int = 20) -> str:
    """Names for a message: the first `limit`, and how many more."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")
