"""From datasets, folders and videos to two samples of pictures: one that sets scales, and one held out to judge on."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lookonce.errors import LookonceError
from lookonce.frames import Pixels
from lookonce.pictures import is_picture, read_picture
from lookonce.progress import Progress
from lookonce.video.reader import count_frames, is_video, read_video
from lookonce_data import (
    ClassMismatchError,
    Dataset,
    NoLabelsError,
    Sample,
    calibration_splits,
    match_classes,
    open_dataset,
)
from lookonce_data.folders import UNSPLIT, Tree, is_split_name, split_named
from lookonce_data.splits import MADE_UP
from lookonce_export.int8.judge import FEWEST_PICTURES
from lookonce_export.int8.spool import Origin, Picture, Spool

log = logging.getLogger(__name__)

_STRETCHES = 20  # of a video or a folder: every other one is held out
_GAP = 0.15  # of a video's stretch, unused at each end, so that no held-out frame is next to one that sets scales
_LARGE_FOLDER = 200  # pictures: enough to spare the gaps
_AMPLE_HELD_OUT = 100
_EXPECTED = "a dataset, a folder of pictures, a picture or a video"


@dataclass(frozen=True)
class _Source:
    """`items` are a video's frame numbers, or picture files. Each pool holds positions in it."""

    name: str
    items: Sequence[int] | Sequence[Path] | Sequence[Sample]
    pools: tuple[Sequence[int], Sequence[int]]  # may set scales; held out
    video: Path | None = None
    in_stretches: bool = True


def gather(
    paths: Sequence[Path],
    class_names: Sequence[str],
    spool: Spool,
    most: tuple[int, int],
    seed: int,
    progress: Progress,
) -> tuple[list[Picture], list[Picture]]:
    """Up to `most` pictures that set scales, in shuffled order, and held-out ones. Sources get equal shares."""
    sources, barred = _open_sources(paths, class_names, progress)
    random = np.random.default_rng(seed)
    chosen: list[dict[int, bool]] = [{} for _ in sources]  # position → whether it is held out
    for held_out in (False, True):
        pools = [source.pools[held_out] for source in sources]
        for positions, pool, quota in zip(chosen, pools, _quotas(list(map(len, pools)), most[held_out]), strict=True):
            # One from each of `quota` equal parts, so that the sample covers the whole length.
            edges = np.arange(quota + 1) * len(pool) // max(quota, 1)
            positions.update((pool[index], held_out) for index in random.integers(edges[:-1], edges[1:]))

    pictures: list[Picture] = []
    for source, positions in zip(sources, chosen, strict=True):
        for origin, frame in _read(source, positions, barred):
            pictures.append(spool.add(origin, frame))
            progress("Reading pictures", len(pictures), sum(map(len, chosen)))
    # A picture counts once, however many sources or frames hold it; and if it sets scales, it does not judge.
    unique: dict[bytes, Picture] = {}
    for picture in sorted(pictures, key=lambda picture: (picture.origin.held_out, picture.origin.sample is None)):
        unique.setdefault(picture.digest, picture)
    setting = [picture for picture in unique.values() if not picture.origin.held_out]
    if not setting:
        raise LookonceError(f"No picture in {', '.join(map(str, paths[:5]))} can be used; expected {_EXPECTED}.")
    held = [picture for picture in unique.values() if picture.origin.held_out]
    return [setting[index] for index in random.permutation(len(setting))], held


def _open_sources(
    paths: Sequence[Path], class_names: Sequence[str], progress: Progress
) -> tuple[list[_Source], set[Path]]:
    """The sources, and the pictures of their test splits, which another source may hold too."""
    sources: list[_Source] = []
    loose: list[Path] = []
    barred: set[Path] = set()
    for path in {path.resolve(): path for path in paths}.values():
        if not path.exists():
            raise LookonceError(f"{path} does not exist; expected {_EXPECTED}.")
        if path.is_file() and is_video(path):
            sources.append(_video(path))
        elif path.is_file() and is_picture(path):
            _refuse_test_folder(path.parent)
            loose.append(path)
        else:
            try:
                dataset = open_dataset(path, progress)
            except NoLabelsError:
                sources += _folder(path)
            else:
                sources.append(_dataset(dataset, class_names))
                barred.update(sample.path.resolve() for sample in dataset.splits.get("test", ()))
    if loose:
        sources.append(_Source("single pictures", loose, _alternate(len(loose), gap=0)))
    return _named_apart(sources), barred


def _dataset(dataset: Dataset, class_names: Sequence[str]) -> _Source:
    if UNSPLIT in dataset.splits:
        _refuse_test_folder(dataset.path)
    setting, held_out = calibration_splits(dataset)
    samples, border = [*setting.samples, *held_out.samples], len(setting.samples)
    if held_out.name == MADE_UP or len(held_out.samples) < FEWEST_PICTURES:
        # Scales need fewer pictures than a verdict does, so the last of the training pictures judge too.
        border = min(border, max(len(samples) - _AMPLE_HELD_OUT, (len(samples) + 1) // 2))
    pools = range(border), range(border, len(samples))
    name = dataset.path.resolve().name
    try:
        model_id = match_classes(samples[border:], dataset.class_names, class_names)
    except ClassMismatchError as error:
        log.warning("The labels of %s are not used. %s", dataset.path, str(error).splitlines()[0])
        return _Source(name, [sample.path for sample in samples], pools, in_stretches=False)
    return _Source(name, [sample.with_classes(model_id) for sample in samples], pools, in_stretches=False)


def _folder(path: Path) -> list[_Source]:
    """Its pictures are one source, in order of name, since they may be a video's frames. Each video is another."""
    if not path.is_dir():
        raise LookonceError(f"{path} is a file of another kind; expected {_EXPECTED}.")
    _refuse_test_folder(path)
    tree = Tree(path)
    folders = [folder for folder in tree.folders if not any(map(_is_test, folder.path.relative_to(path).parts))]
    files = [folder.path / name for folder in folders for name in folder.pictures.values()]
    others = [
        folder.path / name for folder in folders for names in folder.by_suffix.values() for name in names.values()
    ]
    sources = [_video(file) for file in others if is_video(file)]
    if files:
        gap = _GAP if len(files) >= _LARGE_FOLDER else 0
        sources.append(_Source(path.resolve().name, files, _alternate(len(files), gap)))
    if not sources:
        raise LookonceError(f"{path} holds no pictures or videos, outside a test split; expected {_EXPECTED}.")
    return sources


def _video(path: Path) -> _Source:
    count = count_frames(path)
    return _Source(path.name, range(count), _alternate(count, _GAP), video=path)


def _is_test(folder_name: str) -> bool:
    return is_split_name(folder_name) and split_named(folder_name) == "test"


def _refuse_test_folder(folder: Path) -> None:
    real = folder.resolve()
    if _is_test(real.name) or (real.name.lower() == "images" and _is_test(real.parent.name)):
        raise LookonceError(f"{folder} is a test split, which calibration must leave unseen. Give other pictures.")


def _alternate(count: int, gap: float) -> tuple[list[int], list[int]]:
    stretches = min(_STRETCHES, count)
    stretch, along = np.divmod(np.arange(count) * stretches, max(count, 1))
    middle = (along + stretches / 2) / max(count, 1)
    inner = (gap <= middle) & (middle <= 1 - gap) if gap and count >= 2 * _STRETCHES else True
    return np.flatnonzero(inner & (stretch % 2 == 0)).tolist(), np.flatnonzero(inner & (stretch % 2 == 1)).tolist()


def _named_apart(sources: Sequence[_Source]) -> list[_Source]:
    uses = Counter(source.name for source in sources)
    return [
        source if uses[source.name] == 1 else replace(source, name=f"{source.name} ({number})")
        for number, source in enumerate(sources, 1)
    ]


def _quotas(sizes: Sequence[int], total: int) -> list[int]:
    """Equal shares of `total`. What a small source cannot use goes to the others."""
    quotas = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        quotas[index] = min(sizes[index], (total - sum(quotas)) // (len(sizes) - done))
    return quotas


def _read(source: _Source, held_out: dict[int, bool], barred: set[Path]) -> Iterator[tuple[Origin, Pixels]]:
    positions, count = sorted(held_out), len(source.items)

    def origin(position: int, name: str, sample: Sample | None = None) -> Origin:
        stretch = position * min(_STRETCHES, count) // count if source.in_stretches else position
        return Origin(source.name, name, stretch, held_out[position], sample)

    if source.video:
        for position, frame in zip(positions, read_video(source.video, positions), strict=False):
            yield origin(position, f"frame {position}"), frame
        return
    for position in positions:
        item = source.items[position]
        path = item.path if isinstance(item, Sample) else Path(str(item))
        if path.resolve() in barred:
            continue
        try:
            frame = read_picture(path)
        except LookonceError as error:
            log.warning("Left out a picture. %s", error)
        else:
            yield origin(position, path.name, item if isinstance(item, Sample) else None), frame
