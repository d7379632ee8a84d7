"""Columns of text in a terminal, where a Japanese character is two cells wide."""

from collections.abc import Sequence
from unicodedata import east_asian_width

GAP = "  "


def width(text: str) -> int:
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text)


def padding(text: str, cells: int) -> str:
    return " " * (cells - width(text))


def aligned(rows: Sequence[Sequence[str]], to_the_right: bool = True) -> str:
    """The first column holds names, and is always set to the left."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def cell(column: int, text: str) -> str:
        spaces = padding(text, widths[column])
        return spaces + text if column and to_the_right else text + spaces

    return "\n".join(GAP.join(cell(*x) for x in enumerate(row)).rstrip() for row in rows)
