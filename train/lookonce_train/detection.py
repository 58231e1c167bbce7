"""`train`: from a dataset and settings to a trained detector."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from lookonce.errors import LookonceError
from lookonce.progress import Progress, silent
from lookonce_data import Sample, Split, open_dataset, picture_marks, training_splits
from lookonce_train.augment import Augmenter, Flips, MosaicAugmenter, PaperAugmenter, WholeMosaicAugmenter
from lookonce_train.checkpoint import Identity
from lookonce_train.keeper import Validation, shuffled
from lookonce_train.loop import Task, TrainResult, fit
from lookonce_train.losses.boxes import Truth
from lookonce_train.losses.grids import grids_loss
from lookonce_train.losses.yolov1 import yolov1_loss
from lookonce_train.machine import open_machine
from lookonce_train.models.architecture import DEFAULT_MODEL, Architecture, customise, preset
from lookonce_train.models.backbone import Backbone
from lookonce_train.models.build import build_network, default_size
from lookonce_train.models.grids import GridsNetwork
from lookonce_train.models.network import COARSEST_STRIDE, Network, Size
from lookonce_train.recipes import PAPER, recipe_for
from lookonce_train.runs import Run
from lookonce_train.settings import TrainSettings
from lookonce_train.state import digest
from lookonce_train.transfer import carry_over, fitted_to, read_start
from lookonce_train.validation import draw_sheet, validate

_FROZEN_STRIDE = 4  # edges and colours suit any pictures, and their gradients are a quarter of a step
_SMALL_OBJECT_PX = 22  # the default size makes three objects in four at least this large...
_MAX_DEFAULT_SIDE = 640  # ...if it can


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    started: float | None = None,
    **settings: Any,
) -> TrainResult:
    """Train a detector on the dataset at `data`, into the run folder `out`.

    Args:
        resume: Go on from the last checkpoint in `out`, with the settings that the run began with.
        overwrite: Replace the run in `out`.
        started: The `time.monotonic()` from which `minutes` counts. By default, this call's.
        settings: Fields of `TrainSettings`, such as `model`, `size`, `epochs` or `minutes`, and `seed`.
    """
    started = time.monotonic() if started is None else started
    run = Run.open(Path(out), TrainSettings(**settings), resume=resume, overwrite=overwrite)
    chosen = run.settings
    dataset = open_dataset(data, progress)
    learn, judge = training_splits(dataset, chosen.train_split, chosen.val_split)
    for split in filter(None, (learn, judge)):
        if not any(sample.counted.any() for sample in split.samples):
            raise LookonceError(f"The {split.name} split of {data} has no boxes. Label it, or choose another split.")

    with open_machine(chosen.device or "auto", chosen.amp is not False) as machine:
        torch.manual_seed(chosen.seed)
        network = _first_network(run, dataset.class_names, learn.samples)
        architecture, spec = network.architecture, network.spec
        size = spec.input.height, spec.input.width
        marks = tuple(picture_marks(learn.samples))
        downloaded = bool(architecture.backbone and (chosen.pretrained or chosen.backbone_weights))
        freezing = downloaded and chosen.freeze
        shown = (judge or learn).samples
        task = Task(
            identity=Identity("detect", architecture, dataset.class_names, size, marks),
            network=network,
            objective=_Objective(network),
            make_batch=_augmenter(network, learn.samples, chosen, machine.processes),
            pictures=len(learn.samples),
            labels_digest=digest(
                os.fsencode(each.path.stem)
                + np.column_stack([each.xyxy.round(), each.class_id]).astype("<i4").tobytes()
                for each in learn.samples
            ),
            validation=_validation(judge) if judge else None,
            pretrained=downloaded or chosen.init is not None,
            frozen=tuple(cast(Backbone, network.trunk).layers_up_to(_FROZEN_STRIDE)) if freezing else (),
            illustrate=lambda best: draw_sheet(cast(Network, best), shown, run.folder / "predictions.jpg"),
        )
        return fit(task, recipe_for(architecture, chosen.recipe), run, machine, started, progress)


class _Objective(nn.Module):
    """A network with its loss, which is computed in float32 whatever the network is."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, *labels: Tensor) -> dict[str, Tensor]:
        network, truth, size = self.network, Truth(*labels), (images.shape[2], images.shape[3])
        outputs = network.boxes_and_logits(images) if isinstance(network, GridsNetwork) else (network(images),)
        with torch.autocast(images.device.type, enabled=False):
            if isinstance(network, GridsNetwork):
                return grids_loss(outputs[0].float(), outputs[-1].float(), truth, size)
            return yolov1_loss(outputs[0].float(), truth, size, network.architecture.boxes)


def _augmenter(network: Network, samples: Sequence[Sample], settings: TrainSettings, processes: int) -> Augmenter:
    if not settings.augment:
        return Augmenter(samples, network.spec.input, Flips(horizontal=False), processes)
    kind: type[Augmenter] = MosaicAugmenter
    if not isinstance(network, GridsNetwork):
        kind = PaperAugmenter if recipe_for(network.architecture, settings.recipe) is PAPER else WholeMosaicAugmenter
    return kind(samples, network.spec.input, Flips(settings.flip, settings.flip_vertical), processes)


def _validation(split: Split) -> Validation:
    samples = shuffled(split.samples)
    first_with_boxes = next(index for index, sample in enumerate(samples) if sample.counted.any())
    samples.insert(0, samples.pop(first_with_boxes))  # a score needs one, however early validation stops
    return Validation(
        split.name, samples, ("map50", "map50_95"), lambda network, some: validate(cast(Network, network), some)
    )


def _first_network(run: Run, class_names: Sequence[str], samples: Sequence[Sample]) -> Network:
    """The network as the run begins. A resumed run's weights are put in later."""
    if run.last:
        return build_network(run.last.identity.architecture, class_names, run.last.identity.size)
    settings = run.settings
    start = None if settings.init is None else read_start(Path(settings.init))
    base = start.architecture if start and settings.model is None else preset(settings.model or DEFAULT_MODEL)
    architecture = customise(
        base,
        backbone=settings.backbone,
        head=settings.head,
        batch_norm=settings.batch_norm,
        grid=settings.grid,
        boxes=settings.boxes,
    )
    if settings.backbone_weights and (start or not architecture.backbone):
        raise LookonceError("--backbone-weights is for a timm backbone, without --init. Leave one of them out.")
    weights = Path(settings.backbone_weights) if settings.backbone_weights else settings.pretrained and start is None
    inherited = start.size if start and start.architecture.name == architecture.name else None
    if start:
        architecture = fitted_to(start, architecture)
    network = build_network(
        architecture, class_names, settings.sides or inherited or size_for(architecture, samples), weights
    )
    if start:
        carry_over(start, network)
    return network


def size_for(architecture: Architecture, samples: Sequence[Sample]) -> Size:
    """The default input: the model's own or, for the grid models, larger where the objects are small."""
    usual = default_size(architecture)
    if architecture.family != "grids":
        return usual
    shares = [
        np.sqrt((sample.xyxy[:, 2:] - sample.xyxy[:, :2]).prod(1)) / max(sample.height, sample.width)
        for sample in samples
    ]
    wanted = _SMALL_OBJECT_PX / np.percentile(np.concatenate(shares), 25)
    # More than the pictures have would only cost time.
    most = min(_MAX_DEFAULT_SIDE, np.median([max(sample.height, sample.width) for sample in samples]))
    side = max(usual[0], round(min(wanted, most) / COARSEST_STRIDE) * COARSEST_STRIDE)
    return side, side
