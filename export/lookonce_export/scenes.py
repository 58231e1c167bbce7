"""Made-up inputs that show how a graph behaves, so that a bundle holds none of the user's pictures."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce.frames import Pixels
from lookonce.preprocess import preprocess
from lookonce.spec import InputSpec

_SHAPES = 24


def scenes(spec: InputSpec, count: int) -> NDArray[np.float32]:
    """(count, 3, H, W) inputs with a photograph's kind of content: smooth colours, edges and a little grain."""
    return np.stack([_scene(spec, np.random.default_rng(seed)) for seed in range(count)])


def extremes(spec: InputSpec) -> list[NDArray[np.float32]]:
    """Inputs that drive a network hard: all black, all white, and saturated colours in fine and coarse blocks."""
    rng = np.random.default_rng(0)
    grids: list[NDArray[Any]] = [np.zeros((1, 1, 3)), np.ones((1, 1, 3))]
    grids += [rng.integers(0, 2, (spec.height // side + 1, spec.width // side + 1, 3)) for side in (3, 24)]
    return [preprocess(spec, _enlarged(grid * 255, spec, cv2.INTER_NEAREST))[0] for grid in grids]


def _scene(spec: InputSpec, rng: np.random.Generator) -> NDArray[np.float32]:
    extent = np.array((spec.width, spec.height))
    frame = _enlarged(rng.integers(30, 226, (4, 4, 3)), spec, cv2.INTER_CUBIC)
    for _ in range(_SHAPES):
        centre, radii = (rng.random(2) * extent).astype(int), (rng.uniform(0.02, 0.15, 2) * extent).astype(int)
        colour = rng.integers(0, 256, 3).tolist()
        cv2.ellipse(frame, centre.tolist(), radii.tolist(), rng.uniform(0, 180), 0, 360, colour, cv2.FILLED)
    grainy = (frame + rng.integers(-3, 4, frame.shape)).clip(0, 255).astype(np.uint8)
    return preprocess(spec, grainy)[0]


def _enlarged(colours: NDArray[Any], spec: InputSpec, interpolation: int) -> Pixels:
    resized = cv2.resize(colours.astype(np.uint8), (spec.width, spec.height), interpolation=interpolation)
    return np.asarray(resized, np.uint8)
