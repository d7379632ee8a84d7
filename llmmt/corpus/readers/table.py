"""Tables kept as text: TSV, CSV and their kin."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from llmmt.corpus.lines import text_blocks, without_inner_breaks
from llmmt.corpus.readers.blocks import Block, Quotes, ReadOptions, in_blocks
from llmmt.corpus.readers.columns import Row, TableLayout, find_layout
from llmmt.corpus.readers.dialect import find_delimiter, find_quotes, head_rows, text_rows
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.manifest import Manifest, manifest_beside

_EXCEL_HINT = re.compile(r"sep=(.)(?=\n)")


def read_table(path: Path, reading: ReadOptions) -> Iterator[Block]:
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
    if shape := _own_shape(path, reading):
        yield from _read_blocks(path, blocks, shape, "\t", "text")
        return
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


def _own_shape(path: Path, reading: ReadOptions) -> TableLayout | None:
    """Nothing need be worked out about a file that llmmt wrote, and either direction reads it."""
    manifest = manifest_beside(path)
    if reading.columns or reading.delimiter or reading.quotes or not manifest.exists():
        return None
    record = Manifest.read(manifest)
    if record.content != fingerprint([path]):  # it was edited since
        return None
    sides = (1, 0) if record.settings.get("langs") == str(reading.langs.reversed) else (0, 1)
    return TableLayout(str(path), *sides, width=2, first_line=1)


def _read_blocks(
    path: Path, blocks: Iterator[str], shape: TableLayout, delimiter: str, quotes: Quotes | None
) -> Iterator[Block]:
    line = 1
    for block in blocks:
        if quotes is None and '"' in block:  # until here, both readings are the same
            quotes = find_quotes(path, block, delimiter, shape.width)
        if quotes == "csv":
            rows = _csv_rows(path, chain([block], blocks), delimiter, line)
            yield from in_blocks(shape.sides(rows))
            return
        if delimiter == "\t" and line >= shape.first_line and (whole := _split(block, shape)):
            line += len(whole[0])
            yield whole
        else:
            yield from in_blocks(shape.sides(text_rows(block, delimiter, line)))
            line += block.count("\n")


def _split(block: str, shape: TableLayout) -> Block | None:
    """The fast way, with no Python step for a line. None if some line needs a closer look."""
    marked = block.replace("\n", "\t\n\t")  # each line's end becomes a cell
    lines, stride = (len(marked) - len(block)) // 2, shape.width + 1
    cells = marked.split("\t")[:-1]
    if len(cells) != lines * stride or cells[shape.width :: stride].count("\n") != lines:
        return None
    sources = cells[shape.source :: stride]
    if shape.header and shape.header[shape.source] in sources:
        return None
    sources = list(map(str.strip, sources))
    return (sources, list(map(str.strip, cells[shape.target :: stride]))) if all(sources) else None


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
