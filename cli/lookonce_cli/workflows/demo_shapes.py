"""Draws the demo's labelled pictures and its video: shapes of any colour on a mottled ground."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from lookonce.frames import Pixels
from lookonce.video import VideoWriter

CORNERS = {"disc": 48, "square": 4, "triangle": 3}
SPLITS = {"train": 240, "val": 60, "test": 60}
HEIGHT, WIDTH = 360, 480
FPS = 30


@dataclass(frozen=True)
class Shape:
    class_id: int
    centre: NDArray[np.float64]
    velocity: NDArray[np.float64]  # pixels a frame
    radius: float
    angle: float
    colour: list[int]

    def outline(self, frame: int) -> NDArray[np.int32]:
        """Its corners, after turning and bouncing off the edges for that many frames."""
        room = np.array((WIDTH, HEIGHT)) - 2 * self.radius
        travelled = (self.centre - self.radius + self.velocity * frame) % (2 * room)
        centre = self.radius + room - np.abs(travelled - room)
        angles = (
            self.angle + frame / 40 + np.linspace(0, 2 * np.pi, list(CORNERS.values())[self.class_id], endpoint=False)
        )
        corners: NDArray[np.int32] = (centre + self.radius * np.column_stack([np.cos(angles), np.sin(angles)])).astype(
            np.int32
        )
        return corners


def draw_dataset(folder: Path) -> Path:
    """A dataset in the YOLO layout."""
    rng = np.random.default_rng(0)
    for split, count in SPLITS.items():
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for index in range(count):
            ground, shapes = _scene(rng, int(rng.integers(2, 7)))
            (images / f"{index:03}.jpg").write_bytes(cv2.imencode(".jpg", _render(ground, shapes, 0))[1].tobytes())
            (labels / f"{index:03}.txt").write_text("".join(map(_label, shapes)))
    paths = "".join(f"{split}: images/{split}\n" for split in SPLITS)
    (folder / "data.yaml").write_text(f"{paths}names: [{', '.join(CORNERS)}]\n")
    return folder


def draw_video(path: Path, seconds: int = 6) -> Path:
    ground, shapes = _scene(np.random.default_rng(1), 6)
    with VideoWriter(path, FPS) as writer:
        for frame in range(seconds * FPS):
            writer.write(_render(ground, shapes, frame))
    return path


def _scene(rng: np.random.Generator, count: int) -> tuple[Pixels, list[Shape]]:
    ground = np.asarray(cv2.resize(rng.integers(10, 110, (6, 8, 3), np.uint8), (WIDTH, HEIGHT)), np.uint8)
    cell = np.array((WIDTH / 3, HEIGHT / 2))
    shapes = [
        Shape(
            class_id=int(rng.integers(len(CORNERS))),
            centre=(np.array((place % 3, place // 3)) + rng.uniform(0.3, 0.7, 2)) * cell,  # so that few overlap
            velocity=rng.uniform(-3, 3, 2),
            radius=rng.uniform(35, 70),
            angle=rng.uniform(0, 2 * np.pi),
            colour=rng.permutation([255, *rng.integers(60, 256, 2)]).tolist(),
        )
        for place in rng.permutation(6)[:count]
    ]
    return ground, shapes


def _render(ground: Pixels, shapes: list[Shape], frame: int) -> Pixels:
    picture = ground.copy()
    for shape in shapes:
        cv2.fillConvexPoly(picture, shape.outline(frame), shape.colour, cv2.LINE_AA)
    return picture


def _label(shape: Shape) -> str:
    corners = shape.outline(0) / (WIDTH, HEIGHT)
    low, high = corners.min(axis=0), corners.max(axis=0)
    return f"{shape.class_id} {' '.join(f'{value:.5f}' for value in (*(low + high) / 2, *(high - low)))}\n"
