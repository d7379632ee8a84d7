"""What every format's reader takes and gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.runtime.iteration import batched

Quotes = Literal["csv", "text"]
Block = tuple[list[str], list[str]]
"""As many sources as targets, each as `one_line` leaves it."""


@dataclass(frozen=True)
class ReadOptions:
    """Files, and how to read them. None leaves a choice to the files' own evidence."""

    files: tuple[Path, ...]
    langs: Langs
    columns: tuple[int | str, int | str] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quotes: Quotes | None = None
    sheet: str | None = None


def in_blocks(rows: Iterable[tuple[str, str]]) -> Iterator[Block]:
    for batch in batched(rows, 128):
        yield [one_line(row[0]) for row in batch], [one_line(row[1]) for row in batch]
