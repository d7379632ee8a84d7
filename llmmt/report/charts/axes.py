"""Axes, with their grid lines, tick labels and titles."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup

from llmmt.report.charts.svg import GRID, QUIET, element, line, shortened, text, text_width

LEFT_MARGIN, BOTTOM_MARGIN = 60, 42
"""The room for an axis's tick labels and title."""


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


class LogAxis(Axis):
    def __call__(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self, most: int) -> list[float]:
        """At powers of ten."""
        powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
        return [10.0**power for power in powers[:: math.ceil(len(powers) / most)]]


def short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.5g}"


def x_axis(
    axis: Axis, top: float, bottom: float, most_ticks: int, title: str, width: int
) -> list[Markup]:
    grid = [
        line(axis(x), top, axis(x), bottom, GRID)
        + text(short(x), axis(x), bottom + 11, "middle", QUIET, font_size=11, class_="x-tick")
        for x in axis.ticks(most_ticks)
    ]
    title = shortened(title, width)
    half = text_width(title) / 2
    middle = min(max((axis.start + axis.end) / 2, half), width - half)
    return [*grid, text(title, middle, bottom + 30, "middle", class_="x-title")]


def y_axis(axis: Axis, left: float, right: float, most_ticks: int, title: str) -> list[Markup]:
    grid = [
        line(left, axis(y), right, axis(y), GRID)
        + text(short(y), left - 5, axis(y), "end", QUIET, font_size=11, class_="y-tick")
        for y in axis.ticks(most_ticks)
    ]
    label = text(shortened(title, axis.start + axis.end), 0, 0, "middle", class_="y-title")
    turn = f"translate(9 {(axis.start + axis.end) / 2:g}) rotate(-90)"
    return [*grid, element("g", label, transform=turn)]
