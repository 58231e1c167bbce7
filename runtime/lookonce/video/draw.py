"""Boxes and their labels, drawn on a picture."""

from __future__ import annotations

import colorsys
from functools import lru_cache

import cv2

from lookonce.detections import Detections
from lookonce.frames import Frame, Pixels, as_frame

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_TURN = 0.618034  # neighbouring classes get hues that are far apart


def draw_boxes(frame: Frame | Pixels, found: Detections, *, scores: bool = True) -> Pixels:
    """A BGR copy of `frame` with each box, its class and (with `scores`) its score. The best box is on top."""
    frame = as_frame(frame)
    picture = frame.pixels.copy() if frame.format == "bgr" else frame.to_bgr()
    side = max(frame.height, frame.width)
    line_px, font_scale = max(1, round(side / 450)), max(0.35, side / 1900)
    stroke_px = max(1, line_px // 2)
    rows = zip(found.xyxy.round().astype(int).tolist(), found.confidence.tolist(), found.class_id.tolist(), strict=True)
    for (left, top, right, bottom), confidence, class_id in reversed(list(rows)):
        colour = class_colour(class_id)
        cv2.rectangle(picture, (left, top), (right, bottom), colour, line_px)
        name = found.class_names[class_id] if found.class_names else str(class_id)
        label = f"{name} {confidence:.2f}" if scores else name
        (width, height), descent = cv2.getTextSize(label, _FONT, font_scale, stroke_px)
        height += descent + 2
        x, y = max(0, min(left, frame.width - width - 2)), max(top, height)  # the label stays inside the picture
        cv2.rectangle(picture, (x, y - height), (x + width + 2, y), colour, cv2.FILLED)
        cv2.putText(picture, label, (x + 1, y - descent), _FONT, font_scale, (0, 0, 0), stroke_px, cv2.LINE_AA)
    return picture


@lru_cache(maxsize=1024)
def class_colour(class_id: int) -> tuple[int, int, int]:
    """BGR, and light enough for black text."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + class_id * _GOLDEN_TURN) % 1, 0.65, 255)
    return round(blue), round(green), round(red)
