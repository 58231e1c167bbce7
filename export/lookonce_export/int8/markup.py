"""HTML and SVG as element trees. The serialiser escapes every text, so a class or file name stays a name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

_WIDTH, _HEIGHT = 880, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 20, 12, 46


def tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """An element. In an attribute's name, `_` stands for `-`, and a last one is dropped, as in `class_`."""
    texts = {key: f"{value:.1f}" if isinstance(value, float) else str(value) for key, value in attributes.items()}
    element = Element(name, {key.rstrip("_").replace("_", "-"): text for key, text in texts.items()})
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = child
        else:
            element.text = child
    return element


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Element:
    head = [tag("tr", *(tag("th", name) for name in header))] if header else []
    return tag("table", *head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    logarithmic: bool = False

    def fraction(self, value: float) -> float:
        """How far along the axis a value lies. One beyond an end lies at that end."""
        value = min(max(value, self.low), self.high)
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        if self.logarithmic:
            return [10.0**power for power in range(round(math.log10(self.low)), round(math.log10(self.high)) + 1)]
        unit = 10 ** math.floor(math.log10((self.high - self.low) / 8))
        step = next(unit * size for size in (1, 2, 5, 10) if (self.high - self.low) / (unit * size) <= 8)
        return [step * count for count in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


def log_axis(title: str, values: Sequence[float], floor: float) -> Axis:
    """From `floor` to the first power of ten above the values."""
    return Axis(title, floor, 10.0 ** math.ceil(math.log10(max(*values, 10 * floor))), logarithmic=True)


class Chart:
    """An SVG chart, in `element`. A mark's `note` shows when the pointer rests on it."""

    def __init__(self, across: Axis, up: Axis) -> None:
        self._across, self._up = across, up
        base = _HEIGHT - _BOTTOM
        self.element = tag(
            "svg",
            tag("text", across.title, x=(_LEFT + _WIDTH) // 2, y=_HEIGHT - 6, text_anchor="middle"),
            tag("text", up.title, transform=f"translate(14 {(_TOP + base) // 2}) rotate(-90)", text_anchor="middle"),
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            role="img",
            aria_label=f"{up.title}, against {across.title}",
            class_="chart",
        )
        for value in up.ticks():
            self.level(value, "grid")
            self.element.append(tag("text", f"{value:g}", x=_LEFT - 6, y=self._y(value) + 4, text_anchor="end"))
        for value in across.ticks():
            self.element.append(tag("text", f"{value:g}", x=self._x(value), y=base + 18, text_anchor="middle"))

    def level(self, value: float, style: str) -> None:
        y = self._y(value)
        self.element.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, class_=style))

    def bar(self, start: float, end: float, value: float, style: str, note: str) -> None:
        left, base = self._x(start), _HEIGHT - _BOTTOM
        width, height = 0.85 * (self._x(end) - left), max(base - self._y(value), 1.5)
        self.element.append(
            tag("rect", tag("title", note), x=left, y=base - height, width=width, height=height, class_=style)
        )

    def line(self, points: Sequence[tuple[float, float]]) -> None:
        self.element.append(tag("polyline", points=" ".join(f"{self._x(x):.1f},{self._y(y):.1f}" for x, y in points)))

    def dot(self, x: float, y: float, radius: int, style: str, note: str) -> None:
        self.element.append(tag("circle", tag("title", note), cx=self._x(x), cy=self._y(y), r=radius, class_=style))

    def _x(self, value: float) -> float:
        return _LEFT + self._across.fraction(value) * (_WIDTH - _LEFT - _RIGHT)

    def _y(self, value: float) -> float:
        return _HEIGHT - _BOTTOM - self._up.fraction(value) * (_HEIGHT - _TOP - _BOTTOM)
