"""What every format's reader takes and gives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.runtime.iteration import batched

Quotes = Literal["csv", "text"]
Block = tuple[list[str], list[str]]
"""As many sources as targets, each as `one_line` leaves it."""
LabelledBlock = tuple[list[str], ...]
"""A `Block`, followed by the columns that give each row's languages, if the file has any."""


@dataclass(frozen=True)
class ReadOptions:
    """Files, and how to read them. An option that is None is worked out from the files."""

    files: tuple[Path, ...]
    langs: Langs
    columns: tuple[int | str, int | str] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quotes: Quotes | None = None
    sheet: str | None = None


def in_blocks(rows: Iterable[Sequence[str]]) -> Iterator[LabelledBlock]:
    for batch in batched(rows, 128):
        yield tuple(list(map(one_line, column)) for column in zip(*batch, strict=True))
