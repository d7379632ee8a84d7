"""Tab-separated corpora: finding the two columns that hold the sentences."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from llmmt.corpus.languages import Langs, language_name
from llmmt.corpus.lines import read_lines
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest, manifest_beside

_NUMBER = re.compile(r"\d*\.?\d+")
_HOST = re.compile(r"\S+\.\S+")


def read_table(
    path: Path, langs: Langs, columns: tuple[int, int] | None, encoding: str
) -> Iterator[tuple[str, str]]:
    """Source and target of each row. Quotes are text, as they are in crawled corpora."""
    numbered = enumerate(read_lines(path, encoding), 1)
    rows = ((number, line.split("\t")) for number, line in numbered if line.strip())
    first = next(rows, None)
    if first is None:
        return
    first_number, first_cells = first
    width = len(first_cells)
    if width < 2:
        raise LlmmtError(
            f"{path}, line {first_number}: there is no tab. A corpus is one file of source, tab, "
            "target with no title above it, or two aligned files."
        )
    headed = _header_columns(first_cells, langs)
    if columns:
        source, target = (column - 1 for column in columns)
        if source == target or max(columns) > width:
            raise LlmmtError(f"{path} has {width} columns. Name two of them in --columns.")
    else:
        source, target = headed or _usual_columns(path, first_cells, langs)

    for number, cells in rows if headed else chain([first], rows):
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            raise LlmmtError(
                f"{path}, line {number}: {len(cells)} columns, where line {first_number} has "
                f"{width}. Look there for a missing tab, or a tab or line break in a sentence."
            )
        yield cells[source], cells[target]


def _header_columns(cells: list[str], langs: Langs) -> tuple[int, int] | None:
    titles = [cell.strip(' "').casefold() for cell in cells]

    def find(*names: str) -> int | None:
        return next((titles.index(name) for name in names if name in titles), None)

    source = find(langs.source, language_name(langs.source).casefold(), "source", "src")
    target = find(langs.target, language_name(langs.target).casefold(), "target", "tgt", "trg")
    return None if source is None or target is None else (source, target)


def _usual_columns(path: Path, cells: list[str], langs: Langs) -> tuple[int, int]:
    width = len(cells)
    if not "".join(cells[2:]).strip():
        return (1, 0) if _written_as(path) == str(langs.reversed) else (0, 1)
    is_jparacrawl = width in (4, 5) and _HOST.fullmatch(cells[0]) and _NUMBER.fullmatch(cells[-3])
    if is_jparacrawl:  # which puts English before the other language
        return (width - 1, width - 2) if langs.target == "en" else (width - 2, width - 1)
    raise LlmmtError(
        f"{path} has {width} columns and no header that names the languages. Say which hold the "
        f"source and the target, as in --columns {width - 1},{width}."
    )


def _written_as(path: Path) -> str | None:
    """The languages of a file that llmmt wrote, in the order of its columns."""
    manifest = manifest_beside(path)
    return Manifest.read(manifest).settings.get("langs") if manifest.exists() else None
