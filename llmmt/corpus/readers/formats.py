"""Choosing each file's reader by its suffix."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from llmmt.corpus.own_files import own_langs
from llmmt.corpus.readers.aligned import SEGMENT_READERS, read_aligned
from llmmt.corpus.readers.arrow import read_arrow
from llmmt.corpus.readers.blocks import Block, ReadOptions
from llmmt.corpus.readers.directions import Reader, in_direction
from llmmt.corpus.readers.localization import read_po, read_xliff
from llmmt.corpus.readers.markup import read_xml
from llmmt.corpus.readers.records import read_json
from llmmt.corpus.readers.table import read_own_table, read_table
from llmmt.corpus.readers.workbook import read_workbook
from llmmt.corpus.streams import format_of
from llmmt.runtime.errors import LlmmtError

SHARD_FORMATS = ("parquet", "arrow")
_READERS: dict[str, Reader] = {
    **dict.fromkeys(["tsv", "csv"], read_table),
    **dict.fromkeys(["json", "jsonl", "ndjson"], read_json),
    **dict.fromkeys(SHARD_FORMATS, read_arrow),
    **dict.fromkeys(["tmx", "xml"], read_xml),
    **dict.fromkeys(["xlf", "xliff", "sdlxliff", "mqxliff", "mxliff"], read_xliff),
    "po": read_po,
    **dict.fromkeys(["xlsx", "xlsm"], read_workbook),
}


def has_own_reader(file: Path) -> bool:
    """Whether its suffix names a format with columns or fields, as against plain text."""
    return format_of(file) in _READERS


def is_aligned(files: tuple[Path, ...]) -> bool:
    """Whether there is a file for each language, as against files that hold both."""
    return len(files) == 2 and format_of(files[0]) not in SHARD_FORMATS


def read_blocks(reading: ReadOptions) -> Iterator[Block]:
    if not is_aligned(reading.files):
        return chain.from_iterable(_read_file(file, reading) for file in reading.files)
    for file in reading.files:  # two tables of one length would pass for two sides
        if format_of(file) in _READERS.keys() - SEGMENT_READERS.keys():
            raise LlmmtError(
                f"{file} is not one sentence a line. Name it alone if it has both sides."
            )
    return read_aligned(reading)


def _read_file(file: Path, reading: ReadOptions) -> Iterator[Block]:
    if len(own_langs(file)) == 2:
        return in_direction(read_own_table, file, reading)
    if format_of(file) in ("xls", "ods", "numbers"):
        raise LlmmtError(f"{file} is in a format that llmmt does not read. Save it as xlsx or CSV.")
    read = _READERS.get(format_of(file), read_table)
    if read in (read_xliff, read_po):  # which have no columns, so any are another corpus's
        reading = replace(reading, columns=None)
    return in_direction(read, file, reading)
