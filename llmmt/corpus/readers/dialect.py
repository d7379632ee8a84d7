"""How a text table separates its cells, and whether its quotation marks are text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from llmmt.corpus.readers.blocks import Quotes, ReadOptions
from llmmt.corpus.readers.columns import HEAD_ROWS, Row, find_header
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError

_DELIMITERS = ("\t", ",", ";", "|")


def filled(rows: Iterable[Row]) -> list[Row]:
    """The first rows that are not blank."""
    return list(islice((row for row in rows if "".join(row[1]).strip()), HEAD_ROWS))


def text_rows(block: str, delimiter: str, first_line: int = 1) -> Iterator[Row]:
    return enumerate((line.split(delimiter) for line in block[:-1].split("\n")), first_line)


def head_rows(block: str, delimiter: str, quotes: Quotes | None) -> list[Row]:
    if quotes != "csv":
        return filled(text_rows(block, delimiter))
    # Lenient, as the block may end inside a cell. The full reading is strict.
    lines = io.StringIO(block[: csv.field_size_limit()], newline="\n")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return filled((reader.line_num, cells) for cells in reader)


def find_delimiter(path: Path, block: str, reading: ReadOptions) -> str:
    is_csv = format_of(path) == "csv"
    if not is_csv and "\t" in block:
        return "\t"
    heads = {x: head_rows(block, x, reading.quotes or "csv") for x in _DELIMITERS}
    for delimiter, head in heads.items():
        if find_header(head, reading):
            return delimiter
    if not is_csv:  # the commas of running text must not pass for separators
        return "\t"
    fitting = [x for x, head in heads.items() if min((len(r[1]) for r in head), default=2) > 1]
    if len(fitting) > 1:
        raise LlmmtError(
            f"{path} has no header, and {fitting[0]!r} or {fitting[1]!r} could be its separator. "
            "Name the --delimiter."
        )
    return fitting[0] if fitting else ","


def find_quotes(path: Path, block: str, delimiter: str, width: int) -> Quotes:
    """Whether the quotation marks in `block` are text, as in crawls, or CSV quoting."""
    sep = re.escape(delimiter)
    quoted, bare = '"(?:[^"]|"")*+"', f'[^"{sep}\n]*+'
    # The block may end inside a cell that runs over several lines.
    if not re.fullmatch(f'(?:(?:{quoted}|{bare})[{sep}\n])*+(?:"(?:[^"]|"")*+)?', block):
        return "text"
    cells = [cell[1:-1] for cell in re.findall(quoted, block)]
    lines = [line for line in block.split("\n") if line.strip()]
    if any(line.count(delimiter) < width - 1 for line in lines) or any('""' in x for x in cells):
        return "csv"
    if len(cells) >= 2 * len(lines) > 2:  # every sentence is quoted
        return "csv"
    if not cells or not all(re.search(f"[,\n{sep}]", cell) for cell in cells):
        return "text"  # no spreadsheet would have quoted that cell
    raise LlmmtError(
        f'{path}: the quotation marks of "{cells[0][:60]}" may be part of the text, or a '
        "spreadsheet's. Pass --quotes text to keep them, or --quotes csv to take them off."
    )
