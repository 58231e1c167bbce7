"""Which of a model's classes each of a dataset's is."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lookonce.errors import LookonceError
from lookonce_data.folders import key
from lookonce_data.samples import Sample, listed


class ClassMismatchError(LookonceError):
    """The dataset has boxes of a class that the model does not name."""


def match_classes(
    samples: Sequence[Sample],
    dataset_names: Sequence[str],
    model_names: Sequence[str],
    class_map: Mapping[str, str | None] | None = None,
) -> NDArray[np.int64]:
    """For each dataset class, the model's class of that name, or -1. `Sample.with_classes` takes the result.

    Case, and spaces against `_` or `-`, matter only where they tell two classes apart.

    Args:
        class_map: Dataset name → model name or number, or None to leave that class out.

    Raises:
        ClassMismatchError: If a class that has boxes in `samples` is neither matched nor left out.
    """
    class_map = class_map or {}
    if unknown := set(class_map) - set(dataset_names):
        raise LookonceError(
            f"The dataset has no class {listed(sorted(unknown))}. It has: {listed(dataset_names, 100)}."
        )
    exact: dict[str, list[int]] = {}
    loose: dict[str, set[int]] = {}
    for index, name in enumerate(model_names):
        exact.setdefault(name, []).append(index)
        loose.setdefault(_loose(name), set()).add(index)

    def find(name: str, own_id: int) -> int:
        if name in exact:  # of namesakes, the one in the same place
            return own_id if own_id in exact[name] else exact[name][0]
        return min(similar) if len(similar := loose.get(_loose(name), ())) == 1 else -1

    model_id = np.full(len(dataset_names), -1, np.int64)
    for index, name in enumerate(dataset_names):
        if (wanted := class_map.get(name, name)) is None:
            continue
        model_id[index] = find(wanted, index)
        if model_id[index] < 0 and name in class_map:
            if not (wanted.isdecimal() and int(wanted) < len(model_names)):
                raise LookonceError(f"The model has no class {wanted!r}. It has: {listed(model_names, 100)}.")
            model_id[index] = int(wanted)

    used = np.unique(np.concatenate([np.empty(0, np.int64), *(sample.class_id for sample in samples)]))
    if missing := [dataset_names[i] for i in used if model_id[i] < 0 and dataset_names[i] not in class_map]:
        spare = [model_names[i] for i in np.setdiff1d(np.arange(len(model_names)), model_id)]
        raise ClassMismatchError(
            f"The dataset has classes that the model lacks: {listed(missing, 100)}.\n"
            f"The model's unmatched classes are: {listed(spare, 100) or 'none'}.\n"
            "Pair them with `--map DATASET_NAME=MODEL_NAME`, leave one out with `--map DATASET_NAME=`, "
            "or use `--by-order` if only the names differ."
        )
    return model_id


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", key(name).casefold()).strip()
