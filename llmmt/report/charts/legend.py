"""The legend under a chart of curves."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from llmmt.report.charts import svg

ROW = 17


class Entry(NamedTuple):
    name: str
    value: str
    colour: str | None
    """None for the dashed line."""


def legend(entries: Sequence[Entry], heading: str, top: float, width: int) -> list[Markup]:
    """A row for the heading of the values, and then one for each entry."""
    right = width - 4
    heading = svg.shortened(heading, right)
    parts = [svg.text(heading, right, top + ROW / 2, "end", svg.QUIET, font_size=11)]
    for row, (name, value, colour) in enumerate(entries, 1):
        y = top + ROW * (row + 0.5)
        parts += [
            svg.line(4, y, 22, y, colour, stroke_width=3)
            if colour
            else svg.dashed(4, y, 22, y, ""),
            svg.text(svg.shortened(name, right - 36 - svg.text_width(value)), 28, y, class_="name"),
            svg.text(value, right, y, "end", class_="value"),
        ]
    return parts


def legend_height(entries: Sequence[Entry]) -> int:
    return ROW * (len(entries) + 1) + 4
