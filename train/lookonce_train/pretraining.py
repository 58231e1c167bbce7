"""`pretrain`: a YOLOv1 trunk learns to classify pictures, as the paper's does before it learns to detect."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from lookonce.frames import Pixels
from lookonce.progress import Progress, silent
from lookonce.spec import require_choice
from lookonce_train.augment import recolour, spread
from lookonce_train.batches import Batch, PictureCache, as_input, read_or_warn, stack_pictures
from lookonce_train.checkpoint import Identity
from lookonce_train.class_folders import Labelled, read_class_folders
from lookonce_train.keeper import Validation, shuffled
from lookonce_train.loop import Task, TrainResult, fit
from lookonce_train.machine import open_machine
from lookonce_train.models.architecture import PRESETS, customise
from lookonce_train.models.network import Size, require_size
from lookonce_train.models.yolov1 import Classifier
from lookonce_train.recipes import PRETRAINING
from lookonce_train.runs import Run
from lookonce_train.settings import TrainSettings
from lookonce_train.state import digest

MODELS = tuple(name for name, architecture in PRESETS.items() if architecture.backbone is None)
_SETTINGS = {
    "model",
    "size",
    "epochs",
    "minutes",
    "val_split",
    "seed",
    "batch_norm",
    "batch",
    "lr",
    "flip",
    "device",
    "amp",
}
_SIZE = (224, 224)
_LEAST_CROP = 0.6  # of the largest crop's sides
_VALIDATION_CROP = 0.875
_VALIDATION_BATCH = 32


def pretrain(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    started: float | None = None,
    **settings: Any,
) -> TrainResult:
    """Train a YOLOv1 trunk as a classifier on a folder of class folders. `train(..., init=out)` goes on from it.

    The arguments are `train`'s. `settings` may be model (by default `yolov1`), size (224), epochs, minutes,
    val_split ("none"), seed, batch_norm, batch, lr, flip, device and amp.
    """
    started = time.monotonic() if started is None else started
    if unknown := settings.keys() - _SETTINGS:
        raise TypeError(f"pretrain() takes no {', '.join(sorted(unknown))}.")
    run = Run.open(Path(out), TrainSettings(**settings), resume=resume, overwrite=overwrite)
    chosen = run.settings
    require_choice("The model to pretrain", chosen.model or MODELS[0], MODELS)
    require_choice("--val-split", chosen.val_split or "val", ("val", "none"))
    architecture = customise(PRESETS[chosen.model or MODELS[0]], batch_norm=chosen.batch_norm)
    require_size(size := chosen.sides or _SIZE)
    class_names, learn, judge = read_class_folders(Path(folder), validate=chosen.val_split != "none")

    with open_machine(chosen.device or "auto", chosen.amp is not False) as machine:
        torch.manual_seed(chosen.seed)
        network = Classifier(architecture, len(class_names))
        validation = Validation("val", shuffled(judge), ("top5", "top1"), partial(_accuracy, size=size))
        task = Task(
            identity=Identity("classify", architecture, class_names, size),
            network=network,
            objective=_Objective(network),
            make_batch=_Crops(learn, size, chosen.flip, machine.processes),
            pictures=len(learn),
            labels_digest=digest(os.fsencode(f"{each.class_id}/{each.path.name}/") for each in learn),
            validation=validation if judge else None,
            pretrained=False,
        )
        return fit(task, PRETRAINING, run, machine, started, progress)


class _Objective(nn.Module):
    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, class_id: Tensor) -> dict[str, Tensor]:
        return {"class": nn.functional.cross_entropy(self.network(images).float(), class_id, label_smoothing=0.1)}


class _Crops:
    """A `MakeBatch` of random crops and their classes."""

    def __init__(self, pictures: Sequence[Labelled], size: Size, flip: bool, processes: int) -> None:
        self._labelled, self._size, self._flip = pictures, size, flip
        self._pictures = PictureCache([each.path for each in pictures], self._size_to_keep, processes)

    def __call__(self, chosen: Sequence[int], random: Generator, fraction: float) -> Batch:
        crops, class_ids = [], []
        for index in chosen:
            while (picture := self._pictures[index]) is None:
                index = int(random.integers(len(self._labelled)))
            share, aspect = random.uniform(_LEAST_CROP, 1), spread(random, 4 / 3)
            crop = _crop(picture, self._size, share, aspect, random.random(2))
            mirrored = self._flip and random.random() < 0.5
            crops.append(recolour(cast(Pixels, cv2.flip(crop, 1)) if mirrored else crop, random, 1.5))
            class_ids.append(self._labelled[index].class_id)
        return stack_pictures(crops), torch.tensor(class_ids)

    def _size_to_keep(self, height: int, width: int) -> Size:
        gain = max(self._size[0] / height, self._size[1] / width) / _LEAST_CROP
        return round(height * gain), round(width * gain)


def _crop(picture: Pixels, size: Size, share: float, aspect: float, position: Any) -> Pixels:
    """A `share` of the largest crop of `size`'s shape, widened by `aspect`, at (y, x) fractions of the room left."""
    whole = np.array(picture.shape[:2])
    shape = np.array((size[0], size[1] * aspect))
    height, width = (shape * (whole / shape).min() * share).astype(int).clip(1)
    top, left = ((whole - (height, width)) * position).astype(int)
    return cast(Pixels, cv2.resize(picture[top : top + height, left : left + width], size[::-1]))


@torch.inference_mode()
def _accuracy(network: nn.Module, pictures: Iterator[Labelled], size: Size) -> dict[str, float]:
    """How often the true class is among the best five, and is the best. A damaged picture is a miss."""
    device = next(network.parameters()).device
    ranks, count = [], 0
    with ThreadPoolExecutor() as pool:
        while part := list(islice(pictures, _VALIDATION_BATCH)):
            count += len(part)
            read = zip(pool.map(read_or_warn, [each.path for each in part]), part, strict=True)
            usable = [(picture, each.class_id) for picture, each in read if picture is not None]
            if usable:
                crops = [_crop(picture, size, _VALIDATION_CROP, 1, 0.5) for picture, _ in usable]
                order = network(as_input(stack_pictures(crops).to(device))).argsort(descending=True).tolist()
                ranks += [ranked.index(class_id) for ranked, (_, class_id) in zip(order, usable, strict=True)]
    return {f"top{best}": sum(rank < best for rank in ranks) / count for best in (5, 1)}
