"""What happens between steps: logging, validation and checkpoints, each as often as the run can afford."""

from __future__ import annotations

import logging
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import nn

from lookonce_train.checkpoint import LAST, MODEL, Identity, read_checkpoint, reporting_damage, write_checkpoint
from lookonce_train.logs import History, Row
from lookonce_train.optimiser import Average, Optimiser
from lookonce_train.runs import Run
from lookonce_train.schedule import Schedule

log = logging.getLogger(__name__)

_VALIDATIONS = 10  # at most, evenly spread over a run
_VALIDATION_SHARE = 0.025  # of a timed run, at most, besides the last validation
_CHECKPOINT_SHARE = 0.02
_MID_EPOCH_CHECKPOINT_S = 60
_WRAP_UP_S = 1.5  # pictures and the interpreter's exit


@dataclass(frozen=True)
class Validation:
    split: str
    pictures: int
    figures: tuple[str, ...]  # the last one picks the best weights
    measure: Callable[[nn.Module], dict[str, float]]


@dataclass
class Position:
    """Where a run stands. With the tensors, it is all that resuming needs."""

    step: int = 0
    fraction: float = 0.0  # of the schedule
    seconds: float = 0.0
    validated_at: float = 0.0  # a fraction
    best: dict[str, float] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)


def read_position(run: Run, network: nn.Module, average: Average, optimiser: Optimiser, schedule: Schedule) -> Position:
    """Put `run.last` back in its places."""
    assert run.last
    with reporting_damage(run.folder / LAST):
        at = Position(**run.last.notes["position"])
        network.load_state_dict(run.last.part("live"))
        average.network.load_state_dict(run.last.part("weights"))
        optimiser.restore(run.last.part("optimiser"))
        earlier_seconds = run.last.notes["schedule_seconds"]
    # The run may have been given a new length.
    if schedule.total_steps is not None:
        at.fraction = schedule.at(at.step)
    elif schedule.seconds != earlier_seconds:
        at.fraction = min(at.seconds / schedule.seconds, 1.0)
    at.validated_at = min(at.validated_at, at.fraction)
    return at


class Keeper:
    """Writes the run's folder. In a process that does not lead, it writes nothing."""

    def __init__(
        self,
        folder: Path,
        identity: Identity,
        validation: Validation | None,
        network: nn.Module,
        average: Average,
        optimiser: Optimiser,
        schedule: Schedule,
        at: Position,
        epoch_steps: int,
        leads: bool,
    ) -> None:
        self._folder, self._identity, self._validation = folder, identity, validation
        self._network, self._average, self._optimiser = network, average, optimiser
        self._schedule, self._at, self._epoch_steps = schedule, at, epoch_steps
        self._history = History(folder, at.rows, at.step, validation.figures if validation else ()) if leads else None
        self._losses: list[Mapping[str, float]] = []
        self._picture_s: deque[float] = deque(maxlen=15)
        self._validation_s = self._all_validations_s = self._checkpoint_s = 0.0
        self._checkpointed = time.monotonic()

    def finishing_s(self, picture_s: float) -> float:
        """How long the end of the run will take, given how long one training picture has just taken."""
        self._picture_s.append(picture_s)
        return self._expected_validation_s() + 2 * self._checkpoint_s + _WRAP_UP_S

    def after_step(self, losses: Mapping[str, float], lr: float) -> None:
        assert self._history
        at = self._at
        self._losses.append(losses)
        finished, epoch_ended = at.fraction >= 1, at.step % self._epoch_steps == 0
        validating = self._validation is not None and (finished or (epoch_ended and self._validation_is_due()))
        unsaved_s = time.monotonic() - self._checkpointed
        affordable = unsaved_s * _CHECKPOINT_SHARE >= self._checkpoint_s
        saving = finished or validating or (affordable and (epoch_ended or unsaved_s >= _MID_EPOCH_CHECKPOINT_S))
        if not (saving or epoch_ended):
            return

        means = {f"loss_{term}": statistics.fmean(step[term] for step in self._losses) for term in losses}
        self._losses.clear()
        figures = self._validate() if validating else {}
        at.seconds = self._schedule.elapsed_s
        where = {"epoch": at.step / self._epoch_steps, "step": at.step, "seconds": round(at.seconds, 2), "lr": lr}
        self._history.add({**where, "loss": sum(means.values()), **means, **figures})
        if saving:
            self._save(figures)
        self._history.write()
        if finished or (validating and self._schedule.total_steps is not None and unsaved_s > _WRAP_UP_S):
            self._history.draw()

    def keep_last_good(self) -> None:
        """After a loss that is not finite: see that the run has a model, unless validation has already kept one."""
        if self._history and not self._at.best:
            self._save_model({})

    def best_network(self) -> nn.Module:
        """The weights that the run keeps. Training cannot go on after this."""
        self._average.network.load_state_dict(read_checkpoint(self._folder).part("weights"))
        return self._average.network

    def close(self) -> None:
        if self._history:
            self._history.close()

    def _expected_validation_s(self) -> float:
        if self._validation is None:
            return 0.0
        # Until one has been timed: a whole picture forwards costs about what a crop costs both ways.
        return self._validation_s or self._validation.pictures * statistics.median(self._picture_s)

    def _validation_is_due(self) -> bool:
        at = self._at
        if int(at.fraction * _VALIDATIONS + 1e-9) <= int(at.validated_at * _VALIDATIONS + 1e-9):
            return False
        if self._schedule.total_steps is not None:
            return True  # never by the clock: which weights are kept must depend on the seed alone
        return self._all_validations_s + self._expected_validation_s() <= _VALIDATION_SHARE * self._schedule.elapsed_s

    def _validate(self) -> dict[str, float]:
        assert self._validation
        began = time.monotonic()
        figures = self._validation.measure(self._average.network)
        self._validation_s = time.monotonic() - began
        self._all_validations_s += self._validation_s
        self._at.validated_at = self._at.fraction
        shown = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
        log.info("Epoch %.1f: %s on %s.", self._at.step / self._epoch_steps, shown, self._validation.split)
        return figures

    def _save(self, figures: dict[str, float]) -> None:
        assert self._history
        at, began = self._at, time.monotonic()
        deciding = self._validation.figures[-1] if self._validation else ""
        if not at.best or (figures and figures[deciding] >= at.best[deciding]):
            at.best = figures
            self._save_model(figures)
        at.rows = self._history.rows
        parts = {
            "weights": self._average.network.state_dict(),
            "live": self._network.state_dict(),
            "optimiser": self._optimiser.state(),
        }
        write_checkpoint(
            self._folder / LAST, self._identity, parts, position=asdict(at), schedule_seconds=self._schedule.seconds
        )
        self._checkpointed = time.monotonic()
        self._checkpoint_s = self._checkpointed - began

    def _save_model(self, figures: Mapping[str, float]) -> None:
        judged = self._validation
        accuracy = {**figures, "split": judged.split, "images": judged.pictures} if judged and figures else {}
        weights = {"weights": self._average.network.state_dict()}
        write_checkpoint(self._folder / MODEL, self._identity, weights, accuracy=accuracy)
