"""The little that the charts need: elements that escape their text, and axes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup


def element(name: str, *children: str, **attributes: str | float) -> Markup:
    """`class_` is `class`. A child that is not `Markup` is text."""
    written = Markup().join(
        Markup(' {}="{}"').format(
            key.rstrip("_").replace("_", "-"), round(value, 1) if type(value) is float else value
        )
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup().join(children))


def picture(width: float, height: float, label: str, parts: Iterable[str]) -> Markup:
    box = f"0 0 {width:g} {height:g}"
    return element("svg", *parts, viewBox=box, role="img", aria_label=label)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float
    """`start` and `end` are where `low` and `high` are drawn."""

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> Self:
        low, *_, high = sorted([*values] * 2)
        margin = 0.06 * (high - low) or 0.05 * abs(high) or 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self, most: int) -> list[float]:
        """At multiples of 1, 2 or 5 times a power of ten."""
        least = (self.high - self.low) / most
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [round(number * step, 10) for number in range(first, last + 1)]


def short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.5g}"


def x_grid(axis: Axis, top: float, bottom: float, most: int) -> list[Markup]:
    return [
        element("line", x1=axis(x), x2=axis(x), y1=top, y2=bottom, class_="grid")
        + element("text", short(x), x=axis(x), y=bottom + 12, class_="tick middle")
        for x in axis.ticks(most)
    ]


def y_grid(axis: Axis, left: float, right: float, most: int) -> list[Markup]:
    return [
        element("line", x1=left, x2=right, y1=axis(y), y2=axis(y), class_="grid")
        + element("text", short(y), x=left - 6, y=axis(y), class_="tick end")
        for y in axis.ticks(most)
    ]
