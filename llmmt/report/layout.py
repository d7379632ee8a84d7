"""Text for a terminal: columns, in which a Japanese character is two cells wide, and units."""

from collections.abc import Iterator, Sequence
from unicodedata import east_asian_width

GAP = "  "
WIDTH = 100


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


def with_stacked_titles(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """The header on two lines, each title's last word on the second, for narrower columns."""
    upper, _, lower = zip(*(title.rpartition(" ") for title in rows[0]), strict=True)
    return [upper, lower, *rows[1:]]


def in_blocks(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns that do not fit go to a further block, which repeats the first column."""
    first, *others = zip(*rows, strict=True)
    block = [first]
    for column in others:
        needed = sum(max(map(width, x)) + len(GAP) for x in [*block, column]) - len(GAP)
        if needed > WIDTH and len(block) > 1:
            yield aligned(list(zip(*block, strict=True)))
            block = [first]
        block.append(column)
    yield aligned(list(zip(*block, strict=True)))


def size_in_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.3g} s"
