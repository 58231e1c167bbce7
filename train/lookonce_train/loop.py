"""The training loop, for detectors and classifiers alike."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lookonce.errors import LookonceError
from lookonce.progress import Progress
from lookonce_train.batches import MakeBatch, batches, steps_an_epoch
from lookonce_train.checkpoint import LAST, MODEL, Identity
from lookonce_train.keeper import Keeper, Validation
from lookonce_train.machine import Machine
from lookonce_train.optimiser import Average, Optimiser
from lookonce_train.recipes import Recipe
from lookonce_train.runs import Run
from lookonce_train.schedule import Schedule
from lookonce_train.state import Position, Share, State

log = logging.getLogger(__name__)

_MAX_SKIPPED_STEPS = 30  # float16's loss scale halves at each, from 2^16


@dataclass(frozen=True)
class Task:
    """What is learnt, and from what."""

    identity: Identity
    network: nn.Module
    objective: nn.Module  # holds `network`; maps a batch to the loss's terms by name
    make_batch: MakeBatch
    pictures: int
    labels_digest: str  # changes with any picture's name or labels
    validation: Validation | None
    pretrained: bool  # whether the trunk starts from learnt weights
    frozen: tuple[nn.Module, ...] = ()
    illustrate: Callable[[nn.Module], None] | None = None  # draws what the final weights do


@dataclass(frozen=True)
class TrainResult:
    """A finished run."""

    path: Path
    epochs: float
    seconds: float
    accuracy: Mapping[str, float]  # of the kept weights on the validation pictures; empty without those
    leads: bool = True  # False in all but the first of torchrun's processes, which alone validates and writes

    @property
    def checkpoint(self) -> Path:
        return self.path / MODEL


def fit(task: Task, recipe: Recipe, run: Run, machine: Machine, started: float, progress: Progress) -> TrainResult:
    """Train to the end of the schedule, from the start or from `run.last`. `started` is a `time.monotonic()`."""
    # How long, and in what steps.
    settings, network, seed = run.settings, task.network, run.settings.seed
    batch = settings.batch or recipe.batch_for(task.pictures, on_gpu=machine.device.type == "cuda")
    recipe = replace(recipe, lr=settings.lr or recipe.lr_for(batch * machine.processes))
    epoch_steps = steps_an_epoch(task.pictures, batch, machine)
    epochs = settings.epochs or recipe.epochs
    schedule = Schedule(None if settings.minutes else epochs * epoch_steps, (settings.minutes or 0) * 60, started)

    # The weights, their average and the optimiser: fresh, or as the last checkpoint has them.
    machine.place(network.train())
    for layer in task.frozen:
        layer.eval().requires_grad_(False)
    average, optimiser = Average(network), Optimiser(network, recipe, task.pretrained)
    scaler = torch.amp.GradScaler(machine.device.type, enabled=machine.half == torch.float16)
    share = Share(task.labels_digest, machine.processes)
    state = State(task.identity, share, network, average, optimiser, scaler, schedule)
    if run.last:
        run.require_same_work(task.identity, share)
        state.restore(run.last, run.folder / LAST)
    at = state.at
    if machine.leaders(at.step) != at.step:
        raise LookonceError(f"{run.folder} differs between the machines. To resume, copy it to each, or share it.")
    objective = machine.share_gradients(task.objective)

    with ExitStack() as stack:
        keeper = None
        if machine.leads:
            run.create(batch)
            keeper = stack.enter_context(closing(Keeper(run.folder, state, task.validation, epoch_steps, batch)))
            _announce(task, run, machine, at, epoch_steps, epochs)
        schedule.begin(at.fraction, at.seconds)
        loader = batches(task.make_batch, task.pictures, batch, seed, at.step, schedule.at, machine)
        stack.enter_context(closing(loader))

        while at.fraction < 1:
            began = time.monotonic()
            tensors = next(loader)
            # Dropout too depends only on the seed and the step, so a resumed run goes on as if never stopped.
            machine.seed(int(np.random.default_rng([seed, at.step, machine.rank, 2]).integers(2**63)))
            with machine.autocast():
                terms = objective(*tensors)
            stacked = torch.stack(list(terms.values()))
            scaler.scale(stacked.sum() * recipe.loss_scale).backward()

            losses = dict(zip(terms, machine.mean(stacked.detach().clone()), strict=True))
            if not math.isfinite(sum(losses.values())) or optimiser.skipped >= _MAX_SKIPPED_STEPS:
                if keeper:
                    keeper.keep_last_good()
                raise _diverged("The loss or its gradient", at.step + 1, run.folder)
            average.update(at.step)  # before the step: it holds only weights that have given a finite loss
            lr_share = recipe.lr_share(at.fraction)
            optimiser.step(lr_share, scaler)

            at.step += 1
            reserved_s = keeper.finishing_s(time.monotonic() - began) if keeper else 0.0
            at.fraction = machine.leaders(schedule.advance(at.step, reserved_s))
            if not machine.leaders(keeper is None or keeper.after_step(losses, recipe.lr * lr_share)):
                raise _diverged("The model's output", at.step, run.folder)
            if keeper:
                progress("Training", at.fraction, 1)

        if keeper and task.illustrate:
            task.illustrate(keeper.load_best(average.network))
    return TrainResult(run.folder, at.step / epoch_steps, schedule.elapsed_s, at.best, machine.leads)


def _diverged(what: str, step: int, folder: Path) -> LookonceError:
    kept = f"{folder / MODEL} has the last good weights." if (folder / MODEL).exists() else "No weights were kept."
    return LookonceError(f"{what} is not finite at step {step}, so training stopped. {kept} Try a lower --lr.")


def _announce(task: Task, run: Run, machine: Machine, at: Position, epoch_steps: int, epochs: int) -> None:
    if at.fraction >= 1:
        log.info("%s has already finished. To train it further, also give more --epochs or --minutes.", run.folder)
        return
    name, (height, width) = task.identity.architecture.name, task.identity.size
    length = f"{run.settings.minutes:g} min" if run.settings.minutes else f"{epochs} epoch{'s' * (epochs > 1)}"
    log.info("Training %s at %dx%d on %d pictures for %s, on %s.", name, height, width, task.pictures, length, machine)
    if run.resumed:
        log.info("Resuming at step %d, epoch %.1f.", at.step, at.step / epoch_steps)
