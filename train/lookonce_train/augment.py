"""Training pictures for a detector: the paper's augmentation, and mosaics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from lookonce.frames import Pixels
from lookonce.preprocess import place
from lookonce.spec import InputSpec
from lookonce_data import Sample
from lookonce_train.batches import Batch, PictureCache, stack_pictures
from lookonce_train.losses.boxes import IGNORED
from lookonce_train.models.network import COARSEST_STRIDE, Size

Floats = NDArray[np.float64]
Labels = NDArray[np.float32]
"""(K, 5): xyxy on the canvas, and the class."""

_SPARE_DETAIL = 1.5  # pictures are kept this much larger than the input, for zooming in
_MIN_VISIBLE = 0.3  # of a cropped object's area; less is ignored
_MIN_SIDE_PX = 2

_PAPER_JITTER = 0.2
_PAPER_COLOUR = 1.5

_MIN_CANVAS = 256
_ZOOM_SPREAD = 1.45
_CALM_FROM = 0.85  # the run's last stretch sees single pictures near their true scale, as the runtime will
_CALM_ZOOM_SPREAD = 1.2
_MOSAIC_SHARE = 0.7
_ASPECT_SPREAD = 1.15
_MARGIN = 0.1  # of a tile, that may lie beyond its picture: the runtime's padding must be familiar
_HUE_TURN = 0.015
_COLOUR_SPREAD = 1.4


@dataclass(frozen=True)
class Flips:
    horizontal: bool = True
    vertical: bool = False


def spread(random: Generator, most: float) -> float:
    """A factor between 1 / `most` and `most`, as likely to shrink as to grow."""
    return float(most ** random.uniform(-1, 1))


def recolour(picture: Pixels, random: Generator, most: float, hue_turn: float = 0.0) -> Pixels:
    """Scale saturation and exposure by up to `most`, and turn the hue by up to a share of the circle."""
    levels = np.arange(256)
    hue = (levels + round(random.uniform(-hue_turn, hue_turn) * 180)) % 180
    table = np.stack([hue, levels * spread(random, most), levels * spread(random, most)], axis=-1)
    hsv = cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_BGR2HSV), table.clip(0, 255).round().astype(np.uint8)[None])
    return cast(Pixels, cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR))


class Augmenter:
    """A `MakeBatch` that gives pictures and the three tensors of a `Truth`."""

    def __init__(self, samples: Sequence[Sample], spec: InputSpec, flips: Flips, processes: int = 1) -> None:
        self._samples, self._spec, self._flips = samples, spec, flips
        self._pictures = PictureCache([sample.path for sample in samples], self._size_to_keep, processes)
        self.canvas: Size = (spec.height, spec.width)

    def __call__(self, chosen: Sequence[int], random: Generator, fraction: float) -> Batch:
        pictures, labels = zip(*(self.compose(index, random, fraction) for index in chosen), strict=True)
        rows = torch.from_numpy(np.concatenate(labels))
        picture = torch.from_numpy(np.repeat(np.arange(len(labels)), [len(each) for each in labels]))
        return stack_pictures(pictures), picture, rows[:, :4], rows[:, 4].long()

    def compose(self, index: int, random: Generator, fraction: float) -> tuple[Pixels, Labels]:
        """One BGR canvas that shows picture `index`, and its labels. This one places it as the runtime does."""
        sample = self._samples[index]
        at = place(self._spec, sample.height, sample.width)
        gain = np.array((at.width / sample.width, at.height / sample.height))
        return self._tile(index, gain, np.array((at.left, at.top), float), self.canvas[::-1], random)

    def _size_to_keep(self, height: int, width: int) -> Size:
        at = place(self._spec, height, width)
        return round(at.height * _SPARE_DETAIL), round(at.width * _SPARE_DETAIL)

    def _tile(
        self, index: int, gain: Floats, shift: Floats, extent: Sequence[int], random: Generator
    ) -> tuple[Pixels, Labels]:
        """A (width, height) `extent` of a picture whose points land at (x, y) × gain + shift, perhaps flipped."""
        sample, picture = self._samples[index], self._pictures[index]
        grey = (self._spec.pad_value,) * 3
        if picture is None:
            return np.full((extent[1], extent[0], 3), grey, np.uint8), np.empty((0, 5), np.float32)
        flipped = (random.random(2) < 0.5) & (self._flips.horizontal, self._flips.vertical)
        gain, shift = np.where(flipped, -gain, gain), np.where(flipped, extent - shift, shift)

        kept_gain = gain * (sample.width / picture.shape[1], sample.height / picture.shape[0])
        # OpenCV counts from the first pixel's centre, and boxes from its corner.
        matrix = np.column_stack([np.diag(kept_gain), shift + (kept_gain - 1) / 2])
        tile = cv2.warpAffine(picture, matrix, (extent[0], extent[1]), flags=cv2.INTER_LINEAR, borderValue=grey)

        corners = np.sort(sample.xyxy.reshape(-1, 2, 2) * gain + shift, axis=1)
        seen = corners.clip(0, extent)
        sides, whole_sides = seen[:, 1] - seen[:, 0], corners[:, 1] - corners[:, 0]
        clear = sample.counted & (sides.prod(1) >= _MIN_VISIBLE * whole_sides.prod(1))
        labels = np.column_stack([seen.reshape(-1, 4), np.where(clear, sample.class_id, IGNORED)])
        return cast(Pixels, tile), labels[(sides >= _MIN_SIDE_PX).all(1)].astype(np.float32)


class PaperAugmenter(Augmenter):
    """The whole picture, stretched; scaled and shifted by up to 20%; saturation and exposure by up to ×1.5."""

    def compose(self, index: int, random: Generator, fraction: float) -> tuple[Pixels, Labels]:
        sample, extent = self._samples[index], self.canvas[::-1]
        scaled = extent * (1 + random.uniform(-_PAPER_JITTER, _PAPER_JITTER, 2))
        shift = (extent - scaled) / 2 + extent * random.uniform(-_PAPER_JITTER, _PAPER_JITTER, 2)
        picture, labels = self._tile(index, scaled / (sample.width, sample.height), shift, extent, random)
        return recolour(picture, random, _PAPER_COLOUR), labels


class MosaicAugmenter(Augmenter):
    """Crops of one to four pictures, each at its own scale and aimed at an object, rare classes first."""

    _CANVAS_SHARE = 0.6  # of the input's sides. A cell sees only so far, so crops teach as much for less
    _FIRST_ZOOM = 0.7

    def __init__(self, samples: Sequence[Sample], spec: InputSpec, flips: Flips, processes: int = 1) -> None:
        super().__init__(samples, spec, flips, processes)
        height, width = (
            min(side, max(_MIN_CANVAS, round(side * self._CANVAS_SHARE / COARSEST_STRIDE) * COARSEST_STRIDE))
            for side in self.canvas
        )
        self.canvas = height, width
        # mAP weighs classes alike, so a class's share of the attention grows only as the root of its count.
        self._rarity = np.bincount(np.concatenate([sample.class_id for sample in samples])).clip(1) ** -0.5
        appeal = np.array([self._rarity[sample.class_id].sum() for sample in samples]) ** 0.5
        self._appeal_so_far = np.cumsum(appeal / appeal.sum())

    def compose(self, index: int, random: Generator, fraction: float) -> tuple[Pixels, Labels]:
        height, width = self.canvas
        calm = fraction >= _CALM_FROM
        # Early on, pictures are smaller, so a step sees more objects; the fine detail comes when it can be used.
        zoom = float(np.interp(fraction, (0, _CALM_FROM), (self._FIRST_ZOOM, 1)))
        xs, ys = [0, width], [0, height]
        if not calm and random.random() < _MOSAIC_SHARE:
            for cuts in xs, ys:
                if random.random() < 0.7:
                    cuts.insert(1, round(cuts[1] * random.uniform(0.3, 0.7)))

        canvas = np.empty((height, width, 3), np.uint8)
        labels = []
        for top, bottom in pairwise(ys):
            for left, right in pairwise(xs):
                tile_zoom = zoom * spread(random, _CALM_ZOOM_SPREAD if calm else _ZOOM_SPREAD)
                tile, found = self._crop(index, tile_zoom, (right - left, bottom - top), random)
                canvas[top:bottom, left:right] = recolour(tile, random, _COLOUR_SPREAD, _HUE_TURN)
                labels.append(found + np.array((left, top, left, top, 0), np.float32))
                index = min(int(np.searchsorted(self._appeal_so_far, random.random())), len(self._samples) - 1)
        return canvas, np.concatenate(labels)

    def _crop(self, index: int, zoom: float, extent: tuple[int, int], random: Generator) -> tuple[Pixels, Labels]:
        sample = self._samples[index]
        at = place(self._spec, sample.height, sample.width)
        aspect = spread(random, _ASPECT_SPREAD) ** 0.5
        scaled = np.array((at.width * aspect, at.height / aspect)) * zoom
        gain = scaled / (sample.width, sample.height)

        # The shifts at which the tile is full of picture, or the picture is all in the tile.
        margin = np.multiply(extent, _MARGIN * (random.random() < 0.3))
        low, high = np.minimum(extent - scaled, 0) - margin, np.maximum(extent - scaled, 0) + margin
        shift = random.uniform(low, high)
        if len(sample.xyxy):
            odds = self._rarity[sample.class_id]
            box = sample.xyxy[random.choice(len(odds), p=odds / odds.sum())]
            first, last = np.sort([-box[:2] * gain, extent - box[2:] * gain], axis=0)  # those that show all of it
            shift = random.uniform(first.clip(low, high), last.clip(low, high))
        return self._tile(index, gain, shift, extent, random)


class WholeMosaicAugmenter(MosaicAugmenter):
    """For YOLOv1, whose grid spans the input and has room for only one object a cell."""

    _CANVAS_SHARE = _FIRST_ZOOM = 1.0
