"""Which boxes to keep: the settings that the CPU path and the kernels both obey."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.errors import InvalidValueError
from lookonce.spec import ModelSpec, require_fraction, require_whole

MAX_CANDIDATES = 32_768
"""NMS looks at this many of a frame's highest scores, at most."""

ClassRef = int | str


@dataclass(frozen=True, eq=False)
class Selection:
    """Checked thresholds, with the model's defaults filled in. Make one with `Selection.of`."""

    thresholds: NDArray[np.float32]  # (C,): a score must be above its class's; infinite for unwanted classes
    iou: float  # a box goes if its IoU with a kept one is above this
    max_detections: int
    multi_label: bool
    agnostic: bool

    @classmethod
    def of(
        cls,
        spec: ModelSpec,
        *,
        score: float | None = None,
        iou: float | None = None,
        max_detections: int = 300,
        multi_label: bool | None = None,
        classes: Iterable[ClassRef] | None = None,
        class_scores: Mapping[Any, float] | None = None,
        agnostic: bool = False,
    ) -> Selection:
        """The arguments are `Detector`'s."""
        score = spec.score if score is None else score
        iou = spec.iou if iou is None else iou
        require_fraction("score", score)
        require_fraction("iou", iou)
        require_whole("max_detections", max_detections, 1, MAX_CANDIDATES)

        thresholds = np.full(spec.num_classes, score, np.float32)
        for name, threshold in (class_scores or {}).items():
            require_fraction(f"The score for {name!r}", threshold)
            thresholds[_class_ids(spec, name)] = threshold
        if classes is not None:
            wanted = np.zeros(spec.num_classes, bool)
            for name in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
                wanted[_class_ids(spec, name)] = True
            thresholds[~wanted] = np.inf
        multi_label = spec.multi_label if multi_label is None else multi_label
        return cls(thresholds, float(iou), int(max_detections), bool(multi_label), bool(agnostic))


def _class_ids(spec: ModelSpec, wanted: object) -> list[int]:
    """By name first, then by number: on a command line, both are text."""
    if named := [index for index, name in enumerate(spec.class_names) if name == wanted]:
        return named
    if str(wanted).isdecimal() and int(str(wanted)) < spec.num_classes:
        return [int(str(wanted))]
    shown = ", ".join(spec.class_names[:100]) + (", ..." if spec.num_classes > 100 else "")
    raise InvalidValueError(
        f"The model has no class {wanted!r}. Give a number below {spec.num_classes} or one of: {shown}."
    )
