"""The class names that a user gives to `export`."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from lookonce.errors import LookonceError

log = logging.getLogger(__name__)

ClassNames = str | os.PathLike[str] | Sequence[str]
"""A file of names, one a line, or a dataset's YAML; or the names themselves."""


def read_names(classes: ClassNames) -> tuple[str, ...]:
    if isinstance(classes, str | os.PathLike):
        from lookonce_data import read_class_names

        return read_class_names(Path(classes))
    return tuple(classes)


def checked_names(
    names: tuple[str, ...], count: int | None, own_names: tuple[str, ...] | None, model: Path
) -> tuple[str, ...]:
    """`names`, if the model has that many classes or does not say."""
    if count not in (None, len(names)):
        raise LookonceError(
            f"--classes gives {len(names)} names, but {model} has {count} classes. "
            "List each class once, in the order of training, with no background class."
        )
    pairs = zip(own_names or (), names, strict=False)
    if moved := [(own, new) for own, new in pairs if own != new and own in names and not own.isdecimal()]:
        log.warning(
            "--classes has the names of %s in another order, so what it learnt as %r is now called %r. "
            "It only renames: leave it out to keep the model's own.",
            *(model, *moved[0]),
        )
    return names
