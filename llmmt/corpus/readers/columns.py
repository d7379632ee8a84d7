"""Finding the two columns of a table that hold the sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from llmmt.corpus.languages import Langs, bare_code
from llmmt.corpus.readers.blocks import ReadOptions
from llmmt.corpus.readers.sides import Column, choose_sides, columns_hint
from llmmt.corpus.readers.titles import (
    Candidates,
    direction_columns,
    find_titles,
    names_language,
)
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.language_codes import is_code

HEAD_ROWS = 30
Row = tuple[int, list[str]]
"""A line's number and its cells."""

_NUMBER = re.compile(r"-?\d*\.?\d+")
_HOST = re.compile(r"\S+\.\S+")
_SHORT_CODE = re.compile(r"[a-z]{2}|[A-Z]{2}|[a-z]{2,3}[-_]\w+")  # not "No" or "Hi"


@dataclass(frozen=True)
class TableLayout:
    """Where a table's sentences are."""

    place: str
    columns: tuple[int, ...]
    """The source's and the target's, then any that give each row's languages."""
    width: int
    first_line: int
    header: list[str] | None = None

    def sides(self, rows: Iterable[Row]) -> Iterator[tuple[str, ...]]:
        pick = itemgetter(*self.columns)
        for number, cells in rows:
            if number < self.first_line or not "".join(cells).strip() or self._is_header(cells):
                continue
            if len(cells) < self.width or "".join(cells[self.width :]).strip():
                raise LlmmtError(
                    f"{self.place}, line {number}: {len(cells)} columns, where line "
                    f"{self.first_line} has {self.width}. Look there for a missing separator, or "
                    "a separator or line break in a sentence."
                )
            yield pick(cells)

    def _is_header(self, cells: list[str]) -> bool:
        """The header recurs in files that were joined."""
        return self.header is not None and cells[: self.width] == self.header[: self.width]


def find_header(head: Sequence[Row], reading: ReadOptions) -> tuple[int, Candidates] | None:
    """The index of the first row whose titles name both sides, and those titles' columns."""
    titles = [str(column).casefold() for column in reading.columns or ()]
    for index, (_, cells) in enumerate(head):
        if _is_by_title(reading, len(cells)):
            words = [cell.strip().casefold() for cell in cells]
            found = Candidates(*([n for n, word in enumerate(words) if word == x] for x in titles))
            if all(found) and found.sources != found.targets:
                return index, found
        elif named := find_titles(cells, reading.langs):
            return index, named
    return None


def _is_by_title(reading: ReadOptions, width: int) -> bool:
    """Whether --columns gives titles. A number beyond the last column, such as 2024, is one."""
    return any(isinstance(column, str) or column > width for column in reading.columns or ())


def find_layout(head: Sequence[Row], reading: ReadOptions, place: str | Path) -> TableLayout:
    """`head` is the first rows that are not blank. Rows above a header are the table's title."""
    start, found = find_header(head, reading) or (0, None)
    number, cells = head[start]
    line, langs = f"{place}, line {number}", reading.langs
    if len(cells) < 2:
        raise LlmmtError(
            f"{line}: there is only one column (no tab). A corpus is one file of source, tab, "
            "target, or two aligned files. Name any other --delimiter. A title needs a header row "
            f"below it, such as `{langs.source}` and `{langs.target}`."
        )
    header = cells if found or _is_above_numbers(head) else None
    columns = _columns(head[start + bool(header) :], header, len(cells), langs)
    width = max(index for index, cell in enumerate(cells) if cell.strip()) + 1
    if found:
        _refuse_pairs_above(head[:start], width, number, place)
    if reading.columns and not (found and _is_by_title(reading, len(cells))):
        source, target = (c - 1 if isinstance(c, int) else len(cells) for c in reading.columns)
        if source == target or max(source, target) >= len(cells):
            raise LlmmtError(
                f"{place} has {len(cells)} columns, the first row being {_shown(cells)}. "
                f"{columns_hint(columns)}"
            )
        sides, width = (source, target), len(cells)
    elif found and reading.columns and len(found.sources + found.targets) == 2:
        sides = found.sources[0], found.targets[0]
    elif found:
        sides = choose_sides(columns, found, line)
    else:
        return _usual_layout(head[0], columns, langs, str(place))
    labels = direction_columns(header, [header[n] for n in sides], langs) if header else []
    return TableLayout(str(place), (*sides, *labels), width, number, header)


def _is_above_numbers(head: Sequence[Row]) -> bool:
    """Whether the first row has a title over a column of numbers, which makes it a header."""
    first, *rest = (cells for _, cells in head)
    return (
        len(first) > 2
        and len(rest) > 1
        and any(
            not _NUMBER.fullmatch(title.strip())
            and all(_NUMBER.fullmatch(x.strip()) for x in below)
            for title, *below in zip(first, *rest, strict=False)
        )
    )


def _columns(
    rows: Sequence[Row], header: list[str] | None, width: int, langs: Langs
) -> list[Column]:
    """Named by their titles where --columns could use those, and by their numbers otherwise."""
    titles = [title.strip() for title in header or ()]
    filled = [title.casefold() for title in titles if title]
    usable = titles and len(set(filled)) == len(filled) and "," not in "".join(titles)
    return [
        Column(
            (usable and titles[index]) or str(index + 1),
            [cells[index] for _, cells in rows if index < len(cells)],
            langs,
        )
        for index in range(width)
    ]


def _refuse_pairs_above(above: Sequence[Row], width: int, line: int, place: str | Path) -> None:
    for number, cells in above:
        if sum(bool(cell.strip()) for cell in cells) == width:
            raise LlmmtError(
                f"{place}, line {number} could be a pair or a title, as it is above the header "
                f"on line {line}. Remove it, or move the header to the top."
            )


def _usual_layout(first: Row, columns: list[Column], langs: Langs, place: str) -> TableLayout:
    """Without a header, a table has two columns or is JParaCrawl's."""
    number, cells = first
    width = len(cells)
    if not "".join(cells[2:]).strip():
        _refuse_other_header(cells[:2], langs, f"{place}, line {number}")
        return TableLayout(place, (0, 1), 2, number)
    if width in (4, 5) and _HOST.fullmatch(cells[0]) and _NUMBER.fullmatch(cells[-3]):
        english, other = width - 2, width - 1
        sides = (other, english) if bare_code(langs.target) == "en" else (english, other)
        return TableLayout(place, sides, width, number)
    raise LlmmtError(
        f"{place} has {width} columns and no header that names {langs.source} and "
        f"{langs.target}: its first row is {_shown(cells)}. {columns_hint(columns)}"
    )


def _refuse_other_header(cells: list[str], langs: Langs, place: str) -> None:
    """`id, Japanese` and `de, fr` are not en-ja pairs, though `Japanese, 日本語` is one."""
    counts = [sum(names_language(cell, code, langs) for cell in cells) for code in langs]
    codes = {x for x in map(str.strip, cells) if _SHORT_CODE.fullmatch(x) and is_code(x)}
    if 1 in counts or len(codes) == 2:
        raise LlmmtError(
            f"{place}: {_shown(cells)} looks like a header, but names only one language of "
            f"{langs}, or neither. Check --langs, title the columns {langs.source} and "
            f"{langs.target}, or name them in --columns (as 1,2 if this line is a pair)."
        )


def _shown(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:20]) for cell in cells[:8])
