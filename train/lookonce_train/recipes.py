"""How models are trained: the optimiser, its schedule and the augmentation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lookonce_train.models.architecture import Architecture

_STEPS_AN_EPOCH = 32


@dataclass(frozen=True)
class Recipe:
    optimiser: Literal["sgd", "adamw"]
    lr: float  # at the peak
    weight_decay: float
    lr_curve: tuple[tuple[float, float], ...]  # (share of the run, share of `lr`), joined by straight lines
    epochs: int
    cpu_batch: int
    gpu_batch: int
    max_gradient_norm: float
    loss_scale: float = 1.0
    pretrained_lr_share: float = 1.0  # of `lr`, for a trunk that does not start from random weights
    muon_rate: float = 0.0  # Muon's learning rate as a multiple of `lr`; 0 leaves all layers to `optimiser`

    def batch_for(self, pictures: int, on_gpu: bool) -> int:
        """A GPU takes more at once, but not so many that a small dataset's epoch has few steps to learn in."""
        most = self.gpu_batch if on_gpu else self.cpu_batch
        return max(2, min(pictures, most, max(self.cpu_batch, pictures // _STEPS_AN_EPOCH)))

    def lr_for(self, pictures_a_step: int) -> float:
        """The peak rate. SGD's suits its whole batch, and fewer pictures bear only their share of it."""
        return self.lr * min(1, pictures_a_step / self.gpu_batch) if self.optimiser == "sgd" else self.lr

    def lr_share(self, fraction: float) -> float:
        """The share of the peak learning rate when this fraction of the run is done."""
        fractions, shares = zip(*self.lr_curve, strict=True)
        return float(np.interp(fraction, fractions, shares))


PAPER = Recipe(
    optimiser="sgd",
    lr=1e-2,
    weight_decay=5e-4,
    # Of 135 epochs: up from 1e-3 in the first 5, 1e-2 to the 75th, then 1e-3 for 30 and 1e-4 for 30.
    lr_curve=((0, 0.1), (5 / 135, 1), (75 / 135, 1), (75 / 135, 0.1), (105 / 135, 0.1), (105 / 135, 0.01), (1, 0.01)),
    epochs=135,
    cpu_batch=64,
    gpu_batch=64,
    max_gradient_norm=10.0,  # not in the paper, which says that this rate often diverges
    loss_scale=0.5,  # darknet's gradient leaves out the square's factor 2, and these rates are darknet's
)

QUICK = Recipe(
    optimiser="adamw",
    lr=5e-3,
    weight_decay=0.05,
    lr_curve=((0, 0.05), (0.04, 1), (0.4, 1), (1, 0.01)),
    epochs=100,
    cpu_batch=8,  # a CPU is no faster per picture on more, and more steps learn more
    gpu_batch=32,
    max_gradient_norm=10.0,
    pretrained_lr_share=0.15,  # more erases what the backbone knows faster than a small dataset replaces it
    muon_rate=4,
)

# For trunks from random weights. Adam, because SGD stalls in twenty layers that have no batch norm.
PRETRAINING = replace(QUICK, lr=3e-4, muon_rate=30, epochs=90, cpu_batch=16, gpu_batch=128)

RECIPES = ("paper", "quick")


def recipe_for(architecture: Architecture, name: str | None = None) -> Recipe:
    """By default, the paper's for its own trunks, and the quick one for fine-tuning a timm backbone."""
    if name == "paper" or (name is None and architecture.backbone is None):
        return PAPER
    if architecture.family == "grids":
        return QUICK
    # YOLOv1's outputs are linear, and Adam moves each by its rate times its layer's inputs: hundreds, or thousands.
    lr = 1e-3 if architecture.head == "conv" else 1e-4
    return replace(QUICK, lr=lr, muon_rate=0.015 / lr, pretrained_lr_share=0.6)
