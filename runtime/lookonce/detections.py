"""The boxes found in one frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.errors import InvalidValueError


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. They are the caller's: no later call changes them."""

    xyxy: NDArray[np.float32]  # (N, 4) in the frame's pixels, clipped to it
    confidence: NDArray[np.float32]  # (N,)
    class_id: NDArray[np.int64]  # (N,)
    class_names: Sequence[str] = ()  # the model's, which `class_id` indexes

    def __post_init__(self) -> None:
        count = len(self.xyxy)
        shapes = self.xyxy.shape, self.confidence.shape, self.class_id.shape
        if shapes != ((count, 4), (count,), (count,)):
            raise InvalidValueError(f"Detections have shapes {shapes}; expected (N, 4), (N,) and (N,).")

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: int | slice | Sequence[int] | NDArray[Any]) -> Detections:
        """Select by position, slice, positions or mask, as in `found[found.confidence > 0.5]`."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(self.xyxy[rows], self.confidence[rows], self.class_id[rows], self.class_names)

    def to_supervision(self) -> Any:
        """A `supervision.Detections` copy, for its trackers, zones and annotators."""
        import supervision

        names = [self.class_names[i] for i in self.class_id] if self.class_names else None
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={} if names is None else {"class_name": np.array(names, dtype=str)},
        )
