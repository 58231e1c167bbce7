"""Which pictures each command uses when it is not told. The rules stand here and nowhere else.

- Training learns from `train` (else `trainval`, else the only split but `test`) and validates on `val`.
- With no `val`, about 15% of the training pictures are held out, and never under 10%. The pictures' names decide,
  so the choice is the same on every machine, and all but the same as pictures are added.
- Calibration takes its scales from training's pictures and judges on validation's. It never uses one of `test`.
- Scoring uses `val`, else `test`, else every picture. If the model learnt from some of those, it uses the pictures
  that training held out.
"""

from __future__ import annotations

import hashlib
import heapq
import logging
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from lookonce.errors import LookonceError
from lookonce_data.dataset import Dataset, Samples
from lookonce_data.folders import UNSPLIT, key
from lookonce_data.samples import Sample, listed

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.15
NO_SPLIT = "none"
MADE_UP = "val (made up)"


@dataclass(frozen=True)
class Split:
    """Chosen pictures, and what to call them in a report."""

    name: str
    samples: Samples


def training_splits(dataset: Dataset, train: str | None = None, val: str | None = None) -> tuple[Split, Split | None]:
    """The pictures to learn from, and those to validate on, which `val="none"` does without.

    They share no picture unless both were named.
    """
    name = _pool_name(dataset) if train is None or (train == "train" and UNSPLIT in dataset.splits) else train
    if name is None:
        raise LookonceError(
            f"{dataset.path} has no train split, only: {listed(dataset.splits)}. Name one with --train-split."
        )
    learn = Split(name, dataset.split(name))
    if val == NO_SPLIT:
        return learn, None
    if val is not None and (val != "val" or "val" in dataset.splits):
        judge = Split(val, dataset.split(val))
        rest = _without(learn.samples, judge.samples)
        if train is None and rest:
            return Split(name, rest), judge
        if shared := len(learn.samples) - len(rest):
            log.warning("%d pictures are in both %s and %s, so validation will flatter the model.", shared, name, val)
        return learn, judge
    return _apart(learn, dataset.splits.get("val", ()), keep_training=train is not None)


def calibration_splits(dataset: Dataset) -> tuple[Split, Split]:
    """The pictures that may set INT8 scales, and others to judge the result on. Neither holds a test picture."""
    test = dataset.splits.get("test", ())
    name = _pool_name(dataset)
    pool = () if name is None else _without(dataset.split(name), test)
    if name is None or not pool:
        raise LookonceError(
            f"{dataset.path} has no training pictures apart from its test split, which calibration must leave "
            "unseen. Give a dataset with a train split, a folder of pictures or a video."
        )
    return _apart(Split(name, pool), _without(dataset.splits.get("val", ()), test), keep_training=False)


def evaluation_split(dataset: Dataset, name: str | None = None, trained_on: Collection[str] = ()) -> Split:
    """The pictures to score. `trained_on` is the model's `picture_marks`, if they are known."""

    def seen(samples: Samples) -> bool:
        return bool(trained_on) and not set(trained_on).isdisjoint(map(_mark, samples))

    if name in ("train", "val") and name not in dataset.splits and _pool_name(dataset):
        learn, judge = training_splits(dataset)
        chosen = learn if name == "train" or judge is None else judge
    elif name is not None:
        chosen = Split(dataset.own_name(name) or name, dataset.split(name))
    else:
        labelled = (own for own in ("val", "test") if any(len(s.xyxy) for s in dataset.splits.get(own, ())))
        name = next(labelled, next(iter(dataset.splits)) if len(dataset.splits) == 1 else UNSPLIT)
        chosen = Split(name, dataset.split(name))
        if seen(chosen.samples) and len(chosen.samples) > 1:
            held_out = hold_out(dataset.split(_pool_name(dataset) or name))[1]
            if held_out and not seen(held_out):
                log.info("The model learnt from these pictures, so only those that training held out are scored.")
                return Split(MADE_UP, held_out)
    if seen(chosen.samples):
        log.warning("The model learnt from pictures of the %s split, so its score will flatter it.", chosen.name)
    return chosen


def picture_marks(samples: Iterable[Sample]) -> list[str]:
    """A few hashes by which `evaluation_split` knows these pictures again. Store them as a model's `trained_on`."""
    return heapq.nsmallest(64, {_mark(sample) for sample in samples if len(sample.xyxy)})


def hold_out(samples: Samples) -> tuple[Samples, Samples]:
    """(kept, held out). Nothing is held out only if all pictures are copies of one."""
    draws = [_draw(sample) for sample in samples]
    labelled = sorted([draw for draw, sample in zip(draws, samples, strict=True) if len(sample.xyxy)] or draws)
    bar = max(HELD_OUT_SHARE, labelled[len(labelled) // 10])  # by chance, a small set could give up too few...
    if bar >= labelled[-1]:  # ...or all
        bar = labelled[0] if labelled[0] < labelled[-1] else -1
    return (
        tuple(sample for draw, sample in zip(draws, samples, strict=True) if draw > bar),
        tuple(sample for draw, sample in zip(draws, samples, strict=True) if draw <= bar),
    )


def _apart(learn: Split, val: Samples, *, keep_training: bool) -> tuple[Split, Split]:
    """Training and validation pictures with none in common."""
    if any(len(sample.xyxy) for sample in val):
        rest = _without(learn.samples, val)
        if rest and (len(rest) == len(learn.samples) or not keep_training):
            return Split(learn.name, rest), Split("val", val)
        if unseen := _without(val, learn.samples):
            return learn, Split("val", unseen)
    kept, held_out = hold_out(learn.samples)
    if not held_out:
        raise LookonceError(
            f"The {learn.name} split has too few labelled pictures to hold one out for validation. "
            "Add pictures, or train with --val-split none."
        )
    log.info(
        "There is no validation split apart from %s, so %d of its %d pictures are held out, the same ones each time.",
        *(learn.name, len(held_out), len(learn.samples)),
    )
    return Split(learn.name, kept), Split(MADE_UP, held_out)


def _pool_name(dataset: Dataset) -> str | None:
    others = [name for name in dataset.splits if name != "test"]
    usual = (name for name in ("train", "trainval", UNSPLIT) if name in others)
    return next(usual, others[0] if len(others) == 1 else None)


def _without(samples: Samples, others: Samples) -> Samples:
    paths = {sample.path for sample in others}
    return tuple(sample for sample in samples if sample.path not in paths)


def _draw(sample: Sample) -> float:
    """From 0 to 1. Roboflow's augmented copies (`NAME.rf.HASH`) draw alike, so that they stay together."""
    name = key(sample.path.stem).partition(".rf.")[0]
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:6], "big") / 2**48


def _mark(sample: Sample) -> str:
    return hashlib.sha256(os.fsencode(key(sample.path.stem)) + sample.xyxy.round().tobytes()).hexdigest()[:16]
