"""The class names that a user gives to `export`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from lookonce.errors import LookonceError

ClassNames = str | os.PathLike[str] | Sequence[str]
"""A file of names, one a line, or a dataset's YAML; or the names themselves."""


def read_names(classes: ClassNames) -> tuple[str, ...]:
    if isinstance(classes, str | os.PathLike):
        from lookonce_data import read_class_names

        return read_class_names(Path(classes))
    return tuple(classes)


def require_count(names: tuple[str, ...], count: int | None, model: Path) -> tuple[str, ...]:
    """`names`, if the model has that many classes or does not say."""
    if count not in (None, len(names)):
        raise LookonceError(
            f"--classes gives {len(names)} names, but {model} has {count} classes. "
            "List each class once, in the order of training, with no background class."
        )
    return names
