"""A contact sheet: a dataset's labels on a few of its pictures, to check by eye."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from lookonce import atomic
from lookonce.detections import Detections
from lookonce.errors import LookonceError
from lookonce.frames import Pixels
from lookonce.pictures import read_picture
from lookonce.video.draw import draw_boxes
from lookonce_data.samples import Sample

_TILE_WIDTH, _TILE_HEIGHT, _CAPTION_HEIGHT, _GAP = 480, 360, 20, 4
_COLUMNS = 4
_SUFFIXES = (".jpg", ".jpeg", ".png")


def require_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise LookonceError(f"The contact sheet's name is {path.name!r}; expected one that ends in .jpg or .png.")


def save_contact_sheet(samples: Sequence[Sample], class_names: Sequence[str], path: Path, count: int = 16) -> None:
    """Write `contact_sheet` as a JPEG or PNG, replacing what is at `path`."""
    require_sheet_name(path)
    atomic.write_file(path, cv2.imencode(path.suffix.lower(), contact_sheet(samples, class_names, count))[1].tobytes())


def contact_sheet(samples: Sequence[Sample], class_names: Sequence[str], count: int = 16) -> Pixels:
    """A BGR grid of `count` pictures, spread over `samples`, that shows as many classes as it can."""
    chosen = _choose(samples, count)
    columns = min(_COLUMNS, len(chosen))
    step_x, step_y = _TILE_WIDTH + _GAP, _TILE_HEIGHT + _CAPTION_HEIGHT + _GAP
    sheet = np.full((math.ceil(len(chosen) / columns) * step_y, columns * step_x, 3), 32, np.uint8)
    for index, sample in enumerate(chosen):
        top, left = index // columns * step_y, index % columns * step_x
        tile = _tile(sample, class_names)
        sheet[top + _CAPTION_HEIGHT :, left:][: tile.shape[0], : tile.shape[1]] = tile
        caption = sample.path.name.encode(errors="replace").decode()[:56]
        cv2.putText(sheet, caption, (left + 2, top + 14), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (230,) * 3, 1, cv2.LINE_AA)
    return sheet


def _choose(samples: Sequence[Sample], count: int) -> list[Sample]:
    chosen: dict[int, None] = {}
    shown: set[int] = set()
    order = np.random.default_rng(0).permutation(len(samples)).tolist()
    for index in order:
        classes = set(samples[index].class_id.tolist())
        if len(chosen) < count and not classes <= shown:
            chosen[index] = None
            shown |= classes
    indices = list(chosen | dict.fromkeys(order[:count]))[:count]
    return [samples[index] for index in sorted(indices)]


def _tile(sample: Sample, class_names: Sequence[str]) -> Pixels:
    scale = min(_TILE_WIDTH / sample.width, _TILE_HEIGHT / sample.height)
    size = max(1, round(sample.width * scale)), max(1, round(sample.height * scale))
    picture = cast(Pixels, cv2.resize(read_picture(sample.path), size, interpolation=cv2.INTER_AREA))
    certain = np.ones(len(sample.xyxy), np.float32)
    boxes = Detections(sample.xyxy * np.float32(scale), certain, sample.class_id, class_names)
    return draw_boxes(picture, boxes, scores=False)
