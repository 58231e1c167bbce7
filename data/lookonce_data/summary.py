"""Everything that `lookonce inspect` says of a dataset."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from lookonce_data.dataset import Dataset, Samples
from lookonce_data.folders import UNSPLIT
from lookonce_data.samples import listed
from lookonce_data.scores import SIZES, object_areas, unique_names
from lookonce_data.splits import hold_out

_SIZE_EDGES = (32**2, 96**2)
_UNIONS = ({"train", "trainval"}, {"val", "trainval"})  # these are meant to share pictures


def summarize(dataset: Dataset) -> dict[str, Any]:
    """Splits, class counts, box sizes, problems and shared pictures, as JSON values."""
    dataset.split(UNSPLIT)  # refuses a dataset with nothing usable
    splits, notes = dict(dataset.splits), list(dataset.notes)
    pool = next((name for name in ("train", "trainval", UNSPLIT) if splits.get(name)), None)
    if pool and "val" not in splits:
        kept, held_out = hold_out(splits[pool])
        if held_out:
            notes.append(
                f"There is no validation split, so training holds out the same {len(held_out):,} of "
                f"{len(splits[pool]):,} pictures each time, as val"
            )
        if held_out and pool == UNSPLIT:
            splits = {"train": kept, "val": held_out} | {name: splits[name] for name in splits if name != UNSPLIT}
    spellings = Counter(map(str.casefold, dataset.class_names))
    if alike := [name for name in dataset.class_names if spellings[name.casefold()] > 1]:
        notes.append(f"Classes that are kept apart, though their names differ at most in case: {listed(alike)}")
    names = unique_names(dataset.class_names)
    return {
        "format": dataset.format,
        "classes": list(dataset.class_names),
        "splits": {name: _describe(samples, names) for name, samples in splits.items()},
        "problems": [{"file": str(one.file), "line": one.line, "message": one.message} for one in dataset.problems],
        "notes": notes,
        "shared_pictures": shared_pictures(splits),
    }


def _describe(samples: Samples, names: list[str]) -> dict[str, Any]:
    class_id = np.concatenate([np.empty(0, np.int64), *(sample.class_id for sample in samples)])
    areas = object_areas(samples) if samples else np.empty(0)
    sizes = np.bincount(np.searchsorted(_SIZE_EDGES, areas, side="right"), minlength=len(SIZES))
    sides = np.percentile(np.sqrt(areas), (5, 50, 95)).round(1).tolist() if len(areas) else [None] * 3
    shapes = Counter(f"{sample.width}x{sample.height}" for sample in samples)
    return {
        "images": len(samples),
        "boxes": len(class_id),
        "background_images": sum(not len(sample.xyxy) for sample in samples),
        "difficult": sum(int(np.count_nonzero(sample.difficult)) for sample in samples),
        "crowd": sum(int(np.count_nonzero(sample.crowd)) for sample in samples),
        "most_boxes_in_an_image": max((len(sample.xyxy) for sample in samples), default=0),
        "class_counts": dict(zip(names, np.bincount(class_id, minlength=len(names)).tolist(), strict=True)),
        "box_sizes": dict(zip(SIZES, sizes.tolist(), strict=True)),
        "box_side_px": dict(zip(("p5", "p50", "p95"), sides, strict=True)),
        "commonest_image_sizes": dict(shapes.most_common(5)),
    }


def shared_pictures(splits: Mapping[str, Samples]) -> list[dict[str, list[str]]]:
    """Each picture whose bytes are in more than one split, under whatever names: its `splits` and its `files`."""
    splits_of: dict[Path, set[str]] = defaultdict(set)
    for name, samples in splits.items():
        for sample in samples:
            splits_of[sample.path].add(name)

    def leaking(paths: list[Path]) -> list[str]:
        names = [name for name in splits if any(name in splits_of[path] for path in paths)]
        return names if any(set(pair) not in _UNIONS for pair in combinations(names, 2)) else []

    # Each test is dearer than the one before, and only looks at the files that are still alike.
    groups = [list(splits_of)]
    for trait in (lambda path: path.stat().st_size), _middle_bytes, _digest:
        alike: dict[object, list[Path]] = defaultdict(list)
        for index, group in enumerate(filter(leaking, groups)):
            for path in group:
                alike[index, trait(path) if len(group) > 1 else None].append(path)
        groups = list(alike.values())
    return [{"splits": names, "files": list(map(str, group))} for group in groups if (names := leaking(group))]


def _middle_bytes(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(file.seek(0, 2) // 2)
        return file.read(64)


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()
