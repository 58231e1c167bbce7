"""All that changes during a run, and so all that resuming must bring back."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import nn

from lookonce_train.checkpoint import Checkpoint, Identity, reporting_damage, write_checkpoint
from lookonce_train.logs import Row
from lookonce_train.optimiser import Average, Optimiser
from lookonce_train.schedule import Schedule


@dataclass
class Position:
    """Where a run stands."""

    step: int = 0
    fraction: float = 0.0  # of the schedule
    seconds: float = 0.0
    validated_at: float = 0.0  # a fraction
    validation_pictures: int = 0  # how many the first validation took
    best: dict[str, float] = field(default_factory=dict)  # the kept weights' figures
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Share:
    """What decides which labels a step sees, and how many steps an epoch has."""

    labels_digest: str
    processes: int


def digest(parts: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(part)
    return total.hexdigest()[:16]


@dataclass
class State:
    identity: Identity
    share: Share
    network: nn.Module
    average: Average
    optimiser: Optimiser
    scaler: torch.amp.GradScaler
    schedule: Schedule
    at: Position = field(default_factory=Position)
    has_new_length: bool = False  # whether a resumed run's minutes differ from those that it had

    def save(self, path: Path) -> None:
        parts = {
            "weights": self.average.network.state_dict(),
            "live": self.network.state_dict(),
            "optimiser": self.optimiser.state(),
        }
        notes = {"position": asdict(self.at), "scaler": self.scaler.state_dict(), "seconds": self.schedule.seconds}
        write_checkpoint(path, self.identity, parts, share=asdict(self.share), **notes)

    def restore(self, checkpoint: Checkpoint, path: Path) -> None:
        """The inverse of `save`, but for the schedule: a resumed run may have been given a new length."""
        with reporting_damage(path):
            self.at = at = Position(**checkpoint.notes["position"])
            self.network.load_state_dict(checkpoint.part("live"))
            self.average.network.load_state_dict(checkpoint.part("weights"))
            self.optimiser.restore(checkpoint.part("optimiser"))
            if checkpoint.notes["scaler"]:
                self.scaler.load_state_dict(checkpoint.notes["scaler"])
            earlier_seconds = checkpoint.notes["seconds"]
        schedule = self.schedule
        self.has_new_length = schedule.seconds != earlier_seconds
        if schedule.total_steps is not None:
            at.fraction = schedule.at(at.step)
        elif self.has_new_length:
            at.fraction = min(at.seconds / schedule.seconds, 1.0)
        at.validated_at = min(at.validated_at, at.fraction)
