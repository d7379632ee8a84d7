"""From files to blocks of sentences, by the reader that their suffix calls for."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from llmmt.corpus.lines import sentence_blocks
from llmmt.corpus.readers.arrow import read_arrow
from llmmt.corpus.readers.blocks import Block, ReadOptions
from llmmt.corpus.readers.markup import read_xml, sgml_segments, xml_segments
from llmmt.corpus.readers.records import read_json
from llmmt.corpus.readers.table import read_table
from llmmt.corpus.readers.workbook import read_workbook
from llmmt.corpus.streams import format_of, uncompressed
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched

SHARD_FORMATS = ("parquet", "arrow")
_READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Block]]] = {
    **dict.fromkeys(["json", "jsonl", "ndjson"], read_json),
    **dict.fromkeys(SHARD_FORMATS, read_arrow),
    **dict.fromkeys(["tmx", "xml"], read_xml),
    **dict.fromkeys(["xlsx", "xlsm"], read_workbook),
}
_SEGMENTS = {"xml": xml_segments, "sgm": sgml_segments, "sgml": sgml_segments}


def is_aligned(files: tuple[Path, ...]) -> bool:
    """Whether there is a file for each language, as against files that hold both."""
    return len(files) == 2 and format_of(files[0]) not in SHARD_FORMATS


def read_blocks(reading: ReadOptions) -> Iterator[Block]:
    if is_aligned(reading.files):
        return _read_aligned(reading)
    return chain.from_iterable(_read_file(file, reading) for file in reading.files)


def _read_file(file: Path, reading: ReadOptions) -> Iterator[Block]:
    if format_of(file) in ("xls", "ods", "numbers"):
        raise LlmmtError(f"{file} is in a format that llmmt does not read. Save it as xlsx or CSV.")
    return _READERS.get(format_of(file), read_table)(file, reading)


def _read_side(file: Path, encoding: str) -> Iterator[list[str]]:
    kind = format_of(file)
    if kind in _SEGMENTS:
        return batched(_SEGMENTS[kind](file, encoding), 128)
    if kind in (*_READERS, "tsv", "csv"):  # two tables of one length would pass for two sides
        raise LlmmtError(f"{file} is not one sentence a line. Name it alone if it has both sides.")
    return sentence_blocks(file, encoding)


def _named_language(file: Path) -> str:
    """`ja`, for train.ja, train.ja.gz or test.ja.sgm."""
    name = uncompressed(file)
    return format_of(name.with_suffix("") if format_of(name) in ("txt", *_SEGMENTS) else name)


def _read_aligned(reading: ReadOptions) -> Iterator[Block]:
    files = reading.files
    if tuple(map(_named_language, files)) == reading.langs.reversed:
        files = files[::-1]
    source_blocks, target_blocks = (_read_side(file, reading.encoding) for file in files)
    sources: list[str] = []
    targets: list[str] = []
    done = 0
    while True:
        sources, targets = sources or next(source_blocks, []), targets or next(target_blocks, [])
        if not (count := min(len(sources), len(targets))):
            break
        yield sources[:count], targets[:count]
        sources, targets, done = sources[count:], targets[count:], done + count

    surplus, has_text = 0, False
    for block in chain([sources, targets], source_blocks, target_blocks):
        surplus, has_text = surplus + len(block), has_text or any(block)
    if has_text:  # blank lines after the end of both texts shift nothing
        short, long = files if targets else files[::-1]
        raise LlmmtError(
            f"{short} has {done:,} lines but {long} has {done + surplus:,}. Each line needs its "
            "translation on the same line of the other file."
        )
