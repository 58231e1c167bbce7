"""An opened dataset."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from lookonce.errors import LookonceError
from lookonce.progress import Progress
from lookonce_data.folders import UNSPLIT, is_split_name, split_named
from lookonce_data.labels import CLIPPED, Contents, Entry, Findings, load_sample
from lookonce_data.prefetch import prefetched
from lookonce_data.samples import Problem, Sample, first_of, listed

log = logging.getLogger(__name__)

Samples = tuple[Sample, ...]

_USUAL_ORDER = ("train", "val", "trainval", "test")


class Dataset:
    """Labelled pictures in named splits. `open_dataset` makes one.

    A split's pictures are opened and its boxes checked when it is first used, so that scoring a small split does
    not wait for a large one. That use raises `LookonceError` if its labels are ambiguous.
    """

    def __init__(self, path: Path, contents: Contents, findings: Findings, progress: Progress) -> None:
        self.path = path
        self.format = contents.format
        """`voc`, `yolo` or `coco`."""
        self.class_names = contents.class_names
        self.category_ids = contents.category_ids
        """COCO's id for each class, if the dataset has them."""
        self.splits: Mapping[str, Samples] = _Splits(contents.splits, findings, progress)
        """The splits that the dataset itself has. One that has none has a single split, `all`."""
        self._findings = findings

    def split(self, name: str) -> Samples:
        """A split's samples. `valid` and `val2017` also mean `val`, and `all` means every picture."""
        if name == UNSPLIT:
            samples = tuple({sample.path: sample for split in self.splits.values() for sample in split}.values())
        elif (own := self.own_name(name)) is not None:
            samples = self.splits[own]
        else:
            raise LookonceError(f"{self.path} has no split {name!r}. It has: {listed(self.splits)}.")
        if not samples:
            where = self.path if name == UNSPLIT else f"The {name} split of {self.path}"
            raise LookonceError(f"{where} has no usable pictures.{first_of(self._findings.problems)}")
        return samples

    def own_name(self, name: str) -> str | None:
        """The key in `splits` that `name` means, if any."""
        if name in self.splits or not is_split_name(name):
            return name if name in self.splits else None
        with_year = [own for own in self.splits if own.endswith(name) and name[-1].isdigit()]
        return next((own for own in (*with_year, split_named(name)) if own in self.splits), None)

    @property
    def problems(self) -> tuple[Problem, ...]:
        """Everything that was left out. This reads every split."""
        list(self.splits.values())
        return tuple(dict.fromkeys(self._findings.problems))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was usable but unusual, counted by kind. This reads every split."""
        list(self.splits.values())
        return tuple(self._findings.notes())


def _without_unsplit(splits: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """Beside named splits, `all` would mean two things: its own pictures become `train`, or else `other`."""
    if len(splits) > 1 and (unsplit := splits.pop(UNSPLIT, None)):
        named = {entry for entries in splits.values() for entry in entries}
        if rest := [entry for entry in unsplit if entry not in named]:
            splits.setdefault("other" if {"train", "trainval"} & set(splits) else "train", []).extend(rest)
    return splits


def _without_aliases(entries: list[Entry]) -> list[Entry]:
    """A folder that has a second name, such as a link from `val` to `valid`, counts once."""
    real = {folder: folder.resolve() for folder in {entry.picture.parent for entry in entries}}
    if len(set(real.values())) == len(real):
        return entries
    first: dict[Path, Path] = {}
    return [
        entry
        for entry in entries
        if first.setdefault(real[entry.picture.parent] / entry.picture.name, entry.picture) == entry.picture
    ]


def _note_unused(splits: dict[str, list[Entry]], findings: Findings) -> None:
    defaults = ("train" if "train" in splits else "trainval", "val", "test")
    if defaults[0] in splits and (others := [name for name in splits if name not in defaults]):
        used = {entry.picture for name in defaults for entry in splits.get(name, ())}
        for name in others:
            for entry in splits[name]:
                if entry.picture not in used:
                    findings.note(f"Pictures only in the split {name!r}, which is not used unless named", entry.picture)


class _Splits(Mapping[str, Samples]):
    def __init__(self, entries: dict[str, list[Entry]], findings: Findings, progress: Progress) -> None:
        entries = _without_unsplit({name: _without_aliases(listing) for name, listing in entries.items() if listing})
        _note_unused(entries, findings)
        names = [name for name in _USUAL_ORDER if name in entries] + sorted(set(entries) - set(_USUAL_ORDER))
        self._entries = {name: entries[name] for name in names}
        self._findings, self._progress = findings, progress
        self._samples: dict[Entry, Sample | None] = {}  # trainval shares its entries with train and val
        self._loaded: dict[str, Samples] = {}
        self._problems_told = 0
        self._notes_told: set[str] = set()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Samples:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
            self._tell()
        return self._loaded[name]

    def _load(self, name: str) -> Samples:
        entries, findings = self._entries[name], self._findings
        clipped_before, lost_before = findings.counts[CLIPPED], len(findings.boxes_lost)
        unread = [entry for entry in dict.fromkeys(entries) if entry not in self._samples]
        fresh = {}
        for done, entry in enumerate(prefetched(unread, lambda entry: (entry.picture, entry.unread_file))):
            fresh[entry] = load_sample(entry, findings)
            if done % 256 == 0:
                self._progress(f"Reading {name}", done, len(unread))

        # One odd box is a slip. So many are another convention, and the rest would be misread too.
        boxes = sum(len(sample.xyxy) for sample in fresh.values() if sample)
        clipped = findings.counts[CLIPPED] - clipped_before
        if clipped >= 5 and clipped > boxes / 3:
            raise LookonceError(
                f"{clipped:,} of the {boxes:,} boxes in the {name} split reach well outside their picture, as in "
                f"{findings.examples[CLIPPED]}. Corners may have been written where a width and height belong, or the "
                "pictures resized. Correct the labels."
            )
        lost = findings.boxes_lost[lost_before:]
        if len(lost) >= 10 and len(lost) > boxes:
            raise LookonceError(
                f"Most labels of the {name} split are unusable ({len(lost):,}, against {boxes:,} usable). The first: "
                f"{lost[0]}. Correct the labels."
            )
        self._samples.update(fresh)
        return tuple(sample for entry in dict.fromkeys(entries) if (sample := self._samples[entry]))

    def _tell(self) -> None:
        if new := self._findings.problems[self._problems_told :]:
            more = f", and {len(new) - 1:,} more that `lookonce inspect` lists" if len(new) > 1 else ""
            log.warning("Left out %s%s.", new[0], more)
            self._problems_told += len(new)
        for kind, note in zip(self._findings.counts, self._findings.notes(), strict=True):
            if kind not in self._notes_told:
                log.info("%s.", note)
                self._notes_told.add(kind)
