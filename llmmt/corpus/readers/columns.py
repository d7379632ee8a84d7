"""Finding the two columns, or the two keys, that hold the sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unicodedata import normalize

from llmmt.corpus.languages import Langs, bare_code, language_names
from llmmt.corpus.readers.blocks import ReadOptions
from llmmt.runtime.errors import LlmmtError

HEAD_ROWS = 30
Row = tuple[int, list[str]]
"""A line's number and its cells."""

_NUMBER = re.compile(r"\d*\.?\d+")
_HOST = re.compile(r"\S+\.\S+")
_FILLERS = {"text", "sentence", "sentences", "segment"}
_SOURCES = {"source", "src", "original", "原文"}
_TARGETS = {"target", "tgt", "trg", "translation", "reference", "ref", "訳文", "翻訳"}
_TITLE_CHARS = 40


def named_columns(
    titles: Sequence[str], reading: ReadOptions, place: str
) -> tuple[int, int] | None:
    """The places of the source's and the target's title, if both are there."""
    for found in _title_matches(titles, reading):
        if all(found) and found[0] != found[1]:
            if len(found[0] + found[1]) > 2:
                rivals = ", ".join(repr(titles[index]) for index in max(found, key=len))
                raise LlmmtError(f"{place}: {rivals} could each be meant. Name the --columns.")
            return found[0][0], found[1][0]
    return None


def _title_matches(titles: Sequence[str], reading: ReadOptions) -> Iterator[list[list[int]]]:
    def places(words: Sequence[str], *choices: set[str]) -> list[list[int]]:
        return [[i for i, word in enumerate(words) if word in names] for names in choices]

    if reading.columns and all(isinstance(column, str) for column in reading.columns):
        names = ({str(column).casefold()} for column in reading.columns)
        yield places([title.strip().casefold() for title in titles], *names)
        return
    words = [_gist(title) if len(title.strip()) <= _TITLE_CHARS else "" for title in titles]
    if sum(map(bool, words)) < 2:
        return
    languages = [_titles_of(code, reading.langs) for code in reading.langs]
    yield places(words, *languages)
    yield places([_without_region(word) for word in words], *languages)
    yield places(words, _SOURCES, _TARGETS)


def _gist(title: str) -> str:
    """`en us`, for `"Text (en-US)"`."""
    words = re.findall(r"[^\W_]+", normalize("NFKC", title).casefold())
    words = [word for word in words if word not in _FILLERS]
    return " ".join([word for word in words if word not in _SOURCES | _TARGETS] or words)


def _without_region(gist: str) -> str:
    return re.sub(r" ([a-z]{2}|latn|jpan|cyrl|arab|hans|hant|hang|deva)$", "", gist)


@cache
def _titles_of(code: str, langs: Langs) -> set[str]:
    shares_language = bare_code(langs.source) == bare_code(langs.target)
    return set(map(_gist, [code] if shares_language else language_names(code, langs)))


@dataclass(frozen=True)
class TableLayout:
    """Where a table's sentences are."""

    place: str
    source: int
    target: int
    width: int
    first_line: int
    header: list[str] | None = None

    def sides(self, rows: Iterable[Row]) -> Iterator[tuple[str, str]]:
        for number, cells in rows:
            if number < self.first_line or not "".join(cells).strip() or self._is_header(cells):
                continue
            if len(cells) < self.width or "".join(cells[self.width :]).strip():
                raise LlmmtError(
                    f"{self.place}, line {number}: {len(cells)} columns, where line "
                    f"{self.first_line} has {self.width}. Look there for a missing separator, or "
                    "a separator or line break in a sentence."
                )
            yield cells[self.source], cells[self.target]

    def _is_header(self, cells: list[str]) -> bool:
        """It recurs in files that were joined."""
        return self.header is not None and cells[: self.width] == self.header[: self.width]


def find_header(head: Sequence[Row], reading: ReadOptions, place: str) -> TableLayout | None:
    for number, cells in head:
        try:
            found = named_columns(cells, reading, f"{place}, line {number}")
        except LlmmtError:
            if not reading.columns or isinstance(reading.columns[0], str):
                raise
            found = (0, 1)  # it is the header, and the numbers in --columns settle the rest
        if found:
            width = max(index for index, cell in enumerate(cells) if cell.strip()) + 1
            return TableLayout(place, *found, width, number, cells)
    return None


def find_layout(head: Sequence[Row], reading: ReadOptions, place: str | Path) -> TableLayout:
    """`head` is the first rows that are not blank. Rows above a header are its title."""
    place = str(place)
    headed = find_header(head, reading, place)
    number, cells = (headed.first_line, headed.header or []) if headed else head[0]
    if headed:
        _refuse_pairs_above(headed, head)
    if len(cells) < 2:
        raise LlmmtError(
            f"{place}, line {number}: there is only one column (no tab). A corpus is one file of "
            "source, tab, target, or two aligned files. A title needs a header row below it, such "
            f"as `{reading.langs.source}` and `{reading.langs.target}`."
        )
    if reading.columns and not (headed and isinstance(reading.columns[0], str)):
        source, target = (c - 1 if isinstance(c, int) else len(cells) for c in reading.columns)
        if source == target or max(source, target) >= len(cells):
            raise LlmmtError(
                f"{place} has {len(cells)} columns, the first row being {_shown(cells)}. "
                "Name two of them in --columns."
            )
        return TableLayout(
            place, source, target, len(cells), number, headed.header if headed else None
        )
    return headed or _usual_shape(head, reading.langs, place)


def _refuse_pairs_above(shape: TableLayout, head: Sequence[Row]) -> None:
    for number, cells in head:
        full = sum(bool(cell.strip()) for cell in cells) == shape.width
        if number < shape.first_line and full:
            raise LlmmtError(
                f"{shape.place}, line {number} could be a pair or a title, as it is above the "
                f"header on line {shape.first_line}. Remove it, or move the header to the top."
            )


def _usual_shape(head: Sequence[Row], langs: Langs, place: str) -> TableLayout:
    number, cells = head[0]
    width = len(cells)
    if not "".join(cells[2:]).strip():
        _refuse_half_header(cells[:2], langs, f"{place}, line {number}")
        return TableLayout(place, 0, 1, 2, number)
    if width in (4, 5) and _HOST.fullmatch(cells[0]) and _NUMBER.fullmatch(cells[-3]):
        english, other = width - 2, width - 1  # JParaCrawl
        sides = (other, english) if langs.target == "en" else (english, other)
        return TableLayout(place, *sides, width, number)
    raise LlmmtError(
        f"{place} has {width} columns and no header that names the languages: its first row is "
        f"{_shown(cells)}. Say which hold the source and the target, by title or as in "
        f"--columns {width - 1},{width}."
    )


def _refuse_half_header(cells: list[str], langs: Langs, place: str) -> None:
    """`id, Japanese` is no pair, though `Japanese, 日本語` is one."""
    gists = [_gist(cell) for cell in cells if len(cell) <= _TITLE_CHARS]
    for code in langs if gists else ():
        if sum(gist in _titles_of(code, langs) for gist in gists) == 1:
            raise LlmmtError(
                f"{place}: {_shown(cells)} looks like a header, but names only one language. Title "
                f"the columns {langs.source} and {langs.target}, or name them in --columns (as 1,2 "
                "if this line is a pair)."
            )


def _shown(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:20]) for cell in cells[:8])
