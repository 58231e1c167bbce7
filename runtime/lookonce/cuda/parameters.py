"""Packs the structs of `parameters.cuh`, and works out the resize's taps."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lookonce.frames import ColorMatrix, Frame, PixelFormat, yuv_to_bgr
from lookonce.preprocess import place
from lookonce.selection import Selection
from lookonce.spec import BoxCoding, InputSpec, Layout, ModelSpec

PICTURE = struct.Struct("<Q5i48s4x")
SETTINGS = struct.Struct("<4i2f")
TAP_BYTES = 16

_FORMATS = get_args(PixelFormat)
_WEIGHT_ONE = 2048


@dataclass(frozen=True, eq=False)
class Sampling:
    """Which pixels of a frame the preprocess kernel reads."""

    taps: bytes  # for the frame as it is
    rows: NDArray[np.intp]  # the rows that it needs: a third of them for 1080p or 4K to 640
    packed_taps: bytes  # for a copy that holds only `rows`

    @cached_property
    def runs(self) -> tuple[int, int] | None:
        """(length, period), if `rows` are runs of one or two rows with even gaps between them."""
        for length in (1, 2):
            if len(self.rows) > length and len(self.rows) % length == 0:
                period, index = int(self.rows[length] - self.rows[0]), np.arange(len(self.rows))
                if period > length and (self.rows == self.rows[0] + index // length * period + index % length).all():
                    return length, period
        return None


@lru_cache(maxsize=256)
def sampling(spec: InputSpec, frame_height: int, frame_width: int, two_planes: bool) -> Sampling:
    at = place(spec, frame_height, frame_width)
    down = _taps(spec.height, at.top, at.height, frame_height)
    across = _taps(spec.width, at.left, at.width, frame_width)
    taps = down.tobytes() + across.tobytes()
    if two_planes:  # NV12 finds a row's chroma by the row's number, so no row can be left out
        return Sampling(taps, np.arange(frame_height * 3 // 2), taps)
    used = down[at.top : at.top + at.height, :2]
    rows = np.unique(used).astype(np.intp)
    used[...] = np.searchsorted(rows, used)
    return Sampling(taps, rows, down.tobytes() + across.tobytes())


def _taps(input_size: int, start: int, size: int, frame_size: int) -> NDArray[np.int32]:
    """(input_size, 4) `Tap`s along one axis, placed as OpenCV's bilinear resize places them."""
    position = ((np.arange(size) + 0.5) * (1 / (size / frame_size)) - 0.5).astype(np.float32)
    first = np.floor(position)
    weight = np.rint((position - first) * _WEIGHT_ONE)
    pair = np.stack([first, first + (weight > 0)], axis=1).clip(0, frame_size - 1)
    taps = np.full((input_size, 4), -1, np.int32)
    taps[start : start + size] = np.column_stack([pair, _WEIGHT_ONE - weight, weight])
    return taps


def picture_bytes(spec: InputSpec) -> int:
    """Of one `Picture` with its taps."""
    return PICTURE.size + (spec.height + spec.width) * TAP_BYTES


def pack_picture(spec: InputSpec, frame: Frame, address: int, strides: tuple[int, ...]) -> bytes:
    """A `Picture` for a frame whose pixels the GPU finds at `address`, with these strides in bytes."""
    floats = _picture_floats(spec, frame.height, frame.width, frame.matrix, frame.full_range)
    return PICTURE.pack(address, *(*strides, 0)[:3], _FORMATS.index(frame.format), frame.height, floats)


@lru_cache(maxsize=256)
def _picture_floats(spec: InputSpec, height: int, width: int, matrix: ColorMatrix, full_range: bool) -> bytes:
    at = place(spec, height, width)
    blue, green, red = yuv_to_bgr(matrix, full_range)
    colour = 0 if full_range else 16, blue[0], blue[1], green[1], green[2], red[2]
    parts = colour, at.offset[:2], at.gain[:2], at.limit[:2]
    return np.concatenate(parts).astype(np.float32).tobytes()


def pack_settings(spec: ModelSpec, selection: Selection, pictures: int) -> bytes:
    """`Settings` with its thresholds."""
    iou = selection.iou if spec.output.nms else math.inf
    fixed = pictures, selection.max_detections, selection.multi_label, selection.agnostic
    return SETTINGS.pack(*fixed, iou, selection.thresholds.min()) + selection.thresholds.tobytes()


def pack_head(spec: ModelSpec) -> bytes:
    """`Head` with its levels."""
    output, shape = spec.output, spec.output_shape
    head = struct.pack(
        "<10i2fi",
        get_args(Layout).index(output.layout),
        get_args(BoxCoding).index(output.box),
        output.objectness,
        output.num_boxes,
        spec.num_classes,
        math.prod(shape),
        *((1, output.num_boxes) if output.layout == "columns" else (shape[-1], 1)),
        *((output.grid, output.boxes_per_cell) if output.layout == "cells" else (0, 0)),
        spec.input.width,
        spec.input.height,
        len(output.strides),
    )
    first_boxes = accumulate((rows * columns for rows, columns in spec.grids), initial=0)
    levels = zip(first_boxes, spec.grids, output.strides, strict=False)
    return head + b"".join(struct.pack("<2if", first, columns, stride) for first, (_, columns), stride in levels)
