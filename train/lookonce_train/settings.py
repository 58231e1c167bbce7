"""What a user chooses about a run."""

from __future__ import annotations

import math
import os
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from lookonce.errors import InvalidValueError, LookonceError
from lookonce.spec import MAX_INPUT_SIDE, require_choice, require_whole
from lookonce_train.models.architecture import Head
from lookonce_train.models.build import as_size
from lookonce_train.models.network import Size
from lookonce_train.recipes import RECIPES

_MAY_CHANGE_ON_RESUME = ("epochs", "minutes", "lr", "device", "amp")


@dataclass(frozen=True)
class TrainSettings:
    """The options of `lookonce train`. None leaves the choice to the model, its recipe or the data."""

    model: str | None = None
    size: int | Size | None = None  # a side, or (height, width)
    epochs: int | None = None
    minutes: float | None = None  # of wall time, in place of `epochs`
    train_split: str | None = None
    val_split: str | None = None  # "none" for no validation
    seed: int = 0
    init: str | Path | None = None  # a run, a checkpoint or darknet weights to start from

    backbone: str | None = None  # a timm model
    pretrained: bool = True  # whether to download its weights
    backbone_weights: str | Path | None = None  # a file of them
    freeze: bool = True  # whether a pretrained backbone's first layers stay as they are
    head: Head | None = None  # this and the next three are YOLOv1's
    batch_norm: bool | None = None
    grid: int | None = None
    boxes: int | None = None

    recipe: str | None = None
    batch: int | None = None  # pictures a step, in each process
    lr: float | None = None  # the peak learning rate
    augment: bool = True
    flip: bool = True
    flip_vertical: bool = False
    device: str | None = None  # as "auto", but a resumed run keeps its own
    amp: bool | None = None  # mixed precision, where the hardware gains by it

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise InvalidValueError("Both --epochs and --minutes were given. Give one of them.")
        for name, lowest, highest in ("epochs", 1, 10**6), ("batch", 2, 4096):  # batch norm needs two pictures
            if (count := getattr(self, name)) is not None:
                require_whole(name, count, lowest, highest)
        for name in "minutes", "lr":
            if (amount := getattr(self, name)) is not None and not 0 < amount < math.inf:
                raise InvalidValueError(f"{name} is {amount!r}; expected a number above 0.")
        require_whole("seed", self.seed, 0, 2**63 - 1)
        if self.recipe is not None:
            require_choice("recipe", self.recipe, RECIPES)
        # One form for each value, so that stored settings compare equal to given ones.
        if (sides := self.sides) is not None:
            for side in sides:
                require_whole("size", side, 1, MAX_INPUT_SIDE)
            object.__setattr__(self, "size", sides)
        for name in "init", "backbone_weights":
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, os.fspath(path))

    @property
    def sides(self) -> Size | None:
        """`size` as (height, width)."""
        return as_size(self.size)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def resuming(self, stored: TrainSettings) -> TrainSettings:
        """A run's `stored` settings, with those of these that may change midway. Any other change is refused."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        given = {name: value for name, value in given.items() if value != getattr(TrainSettings, name)}
        for name, value in given.items():
            if name not in _MAY_CHANGE_ON_RESUME and value != getattr(stored, name):
                earlier = "left at its default" if getattr(stored, name) is None else repr(getattr(stored, name))
                raise LookonceError(
                    f"This run began with {name} {earlier}, not {value!r}. Leave that option out to resume it, "
                    "or start another run from its weights with --init."
                )
        if self.epochs or self.minutes:
            given |= {"epochs": self.epochs, "minutes": self.minutes}
        return replace(stored, **given)
