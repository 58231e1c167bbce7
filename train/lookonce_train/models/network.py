"""What every detection network offers."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from lookonce.errors import InvalidValueError
from lookonce.spec import ModelSpec
from lookonce_train.models.architecture import Architecture

Size = tuple[int, int]
"""(height, width) in pixels."""

COARSEST_STRIDE = 32
MIN_SIDE = 64


class Network(nn.Module):
    """Maps (N, 3, H, W) RGB in [0, 1] to (N, *spec.output_shape), just as the exported graph does."""

    trunk: nn.Module

    def __init__(self, architecture: Architecture, spec: ModelSpec) -> None:
        super().__init__()
        self.architecture = architecture
        self.spec = spec

    def box_weights(self) -> Sequence[Tensor]:
        """Views of the last layers' parameters that give boxes. Their shapes do not depend on the classes."""
        raise NotImplementedError

    def class_weights(self) -> Sequence[Tensor]:
        """Views of the last layers' parameters that give class scores, each with the class as its first axis."""
        raise NotImplementedError


def require_size(size: Size) -> None:
    """Refuse a size that the strides do not divide."""
    if any(side < MIN_SIDE or side % COARSEST_STRIDE for side in size):
        near = [max(MIN_SIDE, round(side / COARSEST_STRIDE) * COARSEST_STRIDE) for side in size]
        raise InvalidValueError(
            f"The size is {size[0]}x{size[1]}; expected multiples of {COARSEST_STRIDE} from {MIN_SIDE} up. "
            f"Try --size {near[0]}x{near[1]}."
        )
