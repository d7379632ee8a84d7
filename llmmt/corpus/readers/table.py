"""Tables kept as text: TSV, CSV and their kin."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import text_blocks, without_inner_breaks
from llmmt.corpus.own_files import own_langs
from llmmt.corpus.readers.blocks import LabelledBlock, Quotes, ReadOptions, in_blocks
from llmmt.corpus.readers.columns import Row, TableLayout, find_layout
from llmmt.corpus.readers.dialect import find_delimiter, find_quotes, head_rows, text_rows
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError

_EXCEL_HINT = re.compile(r"sep=(.)(?=\n)")


def read_table(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    blocks: Iterator[str] = map(without_inner_breaks, text_blocks(path, reading.encoding))
    head = ""
    while not head.strip():
        if (block := next(blocks, None)) is None:
            return
        head += block
    delimiter = reading.delimiter
    if hint := _EXCEL_HINT.match(head):
        head, delimiter = head[hint.end() :], delimiter or hint[1]
    blocks = chain([head], blocks)
    delimiter = delimiter or find_delimiter(path, head, reading)
    quotes = reading.quotes or _usual_quotes(path, delimiter)
    if quotes == "csv" and len(delimiter) > 1:
        raise LlmmtError("--quotes csv needs a --delimiter of one character.")
    if quotes is None and '"' in head:
        quotes = find_quotes(path, head, delimiter, 2)
    if rows := head_rows(head, delimiter, quotes):
        yield from _read_blocks(path, blocks, find_layout(rows, reading, path), delimiter, quotes)


def _usual_quotes(path: Path, delimiter: str) -> Quotes | None:
    if len(delimiter) > 1:
        return "text"
    return None if delimiter == "\t" and format_of(path) != "csv" else "csv"


def read_own_table(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    """A file that llmmt wrote is plain TSV under any name, and either direction reads it."""
    written, langs = Langs(*own_langs(path)), reading.langs
    if reading.columns and set(reading.columns) == {1, 2}:
        columns = tuple(int(column) - 1 for column in reading.columns)
    elif found := langs.closest([written, written.reversed]):
        columns = (0, 1) if found == written else (1, 0)
    else:
        raise LlmmtError(
            f"{path} holds {written} pairs, not {langs}, as its manifest says. Check --langs or, "
            "to read it all the same, pass --columns 1,2."
        )
    blocks = map(without_inner_breaks, text_blocks(path, "utf-8"))
    return _read_blocks(path, blocks, TableLayout(str(path), columns, 2, 1), "\t", "text")


def _read_blocks(
    path: Path, blocks: Iterator[str], layout: TableLayout, delimiter: str, quotes: Quotes | None
) -> Iterator[LabelledBlock]:
    line = 1
    for block in blocks:
        if quotes is None and '"' in block:  # until here, both readings are the same
            quotes = find_quotes(path, block, delimiter, layout.width)
        if quotes == "csv":
            rows = _csv_rows(path, chain([block], blocks), delimiter, line)
            yield from in_blocks(layout.sides(rows))
            return
        if delimiter == "\t" and line >= layout.first_line and (whole := _split(block, layout)):
            line += len(whole[0])
            yield whole
        else:
            yield from in_blocks(layout.sides(text_rows(block, delimiter, line)))
            line += block.count("\n")


def _split(block: str, layout: TableLayout) -> LabelledBlock | None:
    """Split a whole block at once, which is fast. None if some line must be checked alone."""
    marked = block.replace("\n", "\t\n\t")  # each line's end becomes a cell
    lines, stride = (len(marked) - len(block)) // 2, layout.width + 1
    cells = marked.split("\t")[:-1]
    if len(cells) != lines * stride or cells[layout.width :: stride].count("\n") != lines:
        return None
    source = layout.columns[0]
    if layout.header and layout.header[source] in cells[source::stride]:
        return None
    columns = tuple(list(map(str.strip, cells[index::stride])) for index in layout.columns)
    return columns if all(columns[0]) else None


def _csv_rows(path: Path, blocks: Iterable[str], delimiter: str, first_line: int) -> Iterator[Row]:
    lines = chain.from_iterable(io.StringIO(block, newline="\n") for block in blocks)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            done = reader.line_num
            yield first_line + done - 1, cells
    except csv.Error as error:
        raise LlmmtError(
            f"{path}, line {first_line + done}: a quoted cell is not closed as CSV asks ({error}). "
            "Mend it or, if quotation marks are part of the text, pass --quotes text."
        ) from None
