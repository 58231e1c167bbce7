"""What happens between steps: logging, validation and checkpoints, each as often as the run can afford."""

from __future__ import annotations

import copy
import logging
import math
import random
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from lookonce_train.checkpoint import LAST, MODEL, read_checkpoint, write_checkpoint
from lookonce_train.logs import History
from lookonce_train.state import State

log = logging.getLogger(__name__)

_VALIDATIONS = 10  # at most, evenly spread over a run
_VALIDATION_SHARE = 0.025  # of a timed run, at most, besides the last validation
_LONGEST_VALIDATION = 0.15  # of a timed run. One that would take longer stops early...
_FEWEST_PICTURES = 128  # ...but not before this many
_CHECKPOINT_SHARE = 0.02
_MID_EPOCH_CHECKPOINT_S = 60
_CURVES_EVERY_S = 120
_WRAP_UP_S = 1.5  # the pictures, and the interpreter's exit

_Picture = TypeVar("_Picture")


@dataclass(frozen=True)
class Validation:
    split: str
    pictures: Sequence[Any]  # in an order whose every beginning is a fair sample
    figures: tuple[str, ...]  # the last one picks the best weights
    measure: Callable[[nn.Module, Iterator[Any]], dict[str, float]]


def shuffled(pictures: Sequence[_Picture]) -> list[_Picture]:
    """In the same order every time."""
    return random.Random(0).sample(pictures, len(pictures))


class Keeper:
    """Writes a run's folder as the run goes."""

    def __init__(self, folder: Path, state: State, validation: Validation | None, epoch_steps: int, batch: int) -> None:
        self._folder, self._state, self._validation = folder, state, validation
        self._epoch_steps, self._batch = epoch_steps, batch
        self._history = History(folder, state.at.rows, state.at.step, validation.figures if validation else ())
        self._losses: list[Mapping[str, float]] = []
        self._step_s: deque[float] = deque(maxlen=15)
        self._validation_steps = self._all_validations_s = self._checkpoint_s = 0.0
        self._saved_at = self._drawn_at = time.monotonic()
        if validation and state.has_new_length and 0 < state.at.validation_pictures < len(validation.pictures):
            # The sample was cut to fit the old length, and figures compare only on the same pictures.
            state.at.validation_pictures = 0
            best = self.load_best(copy.deepcopy(state.average.network))
            state.at.best = validation.measure(best, self._pictures_to_validate(validation.pictures))

    def finishing_s(self, step_s: float) -> float:
        """How long the end of the run will take, given how long a step has just taken."""
        self._step_s.append(step_s)
        return self._expected_validation_s() + 2 * self._checkpoint_s + _WRAP_UP_S

    def after_step(self, losses: Mapping[str, float], lr: float) -> bool:
        """False, with nothing written, if the model's output is no longer finite."""
        at, now = self._state.at, time.monotonic()
        self._losses.append(losses)
        finished, epoch_ended = at.fraction >= 1, at.step % self._epoch_steps == 0
        validating = self._validation is not None and (finished or (epoch_ended and self._validation_is_due()))
        affordable = (now - self._saved_at) * _CHECKPOINT_SHARE >= self._checkpoint_s
        overdue = now - self._saved_at >= _MID_EPOCH_CHECKPOINT_S
        saving = finished or validating or (affordable and (epoch_ended or overdue))
        if not (saving or epoch_ended):
            return True

        if saving and not self._average_works():
            return False
        means = {f"loss_{term}": statistics.fmean(step[term] for step in self._losses) for term in losses}
        self._losses.clear()
        figures = self._validate() if validating else {}
        at.seconds = self._state.schedule.elapsed_s
        where = {"epoch": at.step / self._epoch_steps, "step": at.step, "seconds": round(at.seconds, 2), "lr": lr}
        self._history.add({**where, "loss": sum(means.values()), **means, **figures})
        if saving:
            self._save(figures)
        self._history.write()
        if finished or now - self._drawn_at >= _CURVES_EVERY_S:
            self._history.draw()
            self._drawn_at = now
        return True

    def keep_last_good(self) -> None:
        """After a loss that is not finite: save the average, unless validation has already chosen weights."""
        if not self._state.at.best and self._average_works():
            self._save_model({})

    def load_best(self, network: nn.Module) -> nn.Module:
        """Replace a network's weights with those that the run keeps."""
        network.load_state_dict(read_checkpoint(self._folder).part("weights"))
        return network

    def close(self) -> None:
        self._history.close()

    @torch.no_grad()
    def _average_works(self) -> bool:
        """Batch norm can keep the loss finite with weights that overflow once it uses its running statistics."""
        network = self._state.average.network
        grey = torch.full((1, 3, *self._state.identity.size), 0.5, device=next(network.parameters()).device)
        return bool(network(grey).isfinite().all())

    def _expected_validation_s(self) -> float:
        """Reckoned in steps, so that it follows the machine's load."""
        if self._validation is None:
            return 0.0
        step_s = statistics.median(self._step_s)
        if self._validation_steps:
            return self._validation_steps * step_s
        # Until one has been timed: a whole picture forwards costs about what a crop costs both ways.
        pictures = self._state.at.validation_pictures or len(self._validation.pictures)
        least_s, whole_s = (count / self._batch * step_s for count in (min(pictures, _FEWEST_PICTURES), pictures))
        return min(whole_s, max(least_s, self._longest_validation_s()))

    def _longest_validation_s(self) -> float:
        schedule = self._state.schedule
        return math.inf if schedule.total_steps is not None else _LONGEST_VALIDATION * schedule.seconds

    def _pictures_to_validate(self, pictures: Sequence[_Picture]) -> Iterator[_Picture]:
        """As many as the first validation has time for. Later ones take the same, so that their figures compare."""
        at, deadline = self._state.at, time.monotonic() + self._longest_validation_s()
        if at.validation_pictures:
            yield from pictures[: at.validation_pictures]
            return
        for count, picture in enumerate(pictures):
            if count >= _FEWEST_PICTURES and time.monotonic() > deadline:
                log.info(
                    "There is time to validate on %d of %d pictures. `lookonce eval` scores all.", count, len(pictures)
                )
                return
            at.validation_pictures = count + 1
            yield picture

    def _validation_is_due(self) -> bool:
        at, schedule = self._state.at, self._state.schedule
        if int(at.fraction * _VALIDATIONS + 1e-9) <= int(at.validated_at * _VALIDATIONS + 1e-9):
            return False
        if schedule.total_steps is not None:
            return True  # never by the clock: which weights are kept must depend on the seed alone
        return self._all_validations_s + self._expected_validation_s() <= _VALIDATION_SHARE * schedule.elapsed_s

    def _validate(self) -> dict[str, float]:
        assert self._validation
        at, began = self._state.at, time.monotonic()
        pictures = self._pictures_to_validate(self._validation.pictures)
        figures = self._validation.measure(self._state.average.network, pictures)
        took_s = time.monotonic() - began
        self._all_validations_s += took_s
        self._validation_steps = took_s / statistics.median(self._step_s)
        at.validated_at = at.fraction
        shown = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
        log.info("Epoch %.1f: %s on %s.", at.step / self._epoch_steps, shown, self._validation.split)
        return figures

    def _save(self, figures: dict[str, float]) -> None:
        at, began = self._state.at, time.monotonic()
        deciding = self._validation.figures[-1] if self._validation else ""
        if not at.best or (figures and figures[deciding] >= at.best[deciding]):
            at.best = figures
            self._save_model(figures)
        self._state.save(self._folder / LAST)
        self._saved_at = time.monotonic()
        self._checkpoint_s = self._saved_at - began

    def _save_model(self, figures: Mapping[str, float]) -> None:
        judged, state = self._validation, self._state
        pictures = state.at.validation_pictures
        accuracy = {**figures, "split": judged.split, "images": pictures} if judged and figures else {}
        weights = {"weights": state.average.network.state_dict()}
        write_checkpoint(self._folder / MODEL, state.identity, weights, accuracy=accuracy)
