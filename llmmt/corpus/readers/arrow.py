"""Parquet, and the Arrow files that Hugging Face's `datasets` writes.

Both compress, and both can store a repeated value once. So only columns of text are unpacked,
and never more rows at a time than could fit within the limit on expansion.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from llmmt.corpus.readers.blocks import LabelledBlock, ReadOptions, in_blocks
from llmmt.corpus.readers.keys import KeyPath, choose_keys
from llmmt.corpus.readers.records import NOT_A_STRING, sentences
from llmmt.corpus.streams import check_expansion, most_unpacked
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file

_BATCH_ROWS = 256


def read_arrow(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    import pyarrow

    try:
        yield from in_blocks(_rows(require_file(path), reading))
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise LlmmtError(f"{path} cannot be read: {error}. Check it, or copy it again.") from None


def _rows(path: Path, reading: ReadOptions) -> Iterator[Sequence[str]]:
    from pyarrow import ipc, parquet

    is_arrow = path.suffix.lower() == ".arrow"
    with ipc.open_stream(path) if is_arrow else parquet.ParquetFile(path) as file:
        is_text = dict(_columns(file.schema if is_arrow else file.schema_arrow))
    batches = _arrow_batches if is_arrow else _parquet_batches
    samples = {keys: [] if text else [NOT_A_STRING] for keys, text in is_text.items()}
    texts = [keys for keys in is_text if is_text[keys]]
    with closing(batches(path, texts)) as first:
        for keys, values in zip(texts, next(first, []) if texts else [], strict=False):
            samples[keys] = [value or "" for value in values]
    columns = choose_keys(samples, reading, path)
    for keys in columns[:2]:
        if not is_text[keys]:
            raise LlmmtError(f"{path}: {'.'.join(keys)} is not text. Name other --columns.")
    number = unpacked = 0
    for batch in batches(path, columns if all(map(is_text.get, columns)) else columns[:2]):
        for cells in zip(*batch, strict=True):
            number += 1
            row = sentences(cells, path, "row", number)
            unpacked += len(row[0]) + len(row[1]) + 1
            yield row
        check_expansion(path, unpacked)


def _columns(fields: Any, parents: KeyPath = ()) -> Iterator[tuple[KeyPath, bool]]:
    """The path of each column, through structs, and whether it holds text."""
    from pyarrow import types

    texts = types.is_string, types.is_large_string, types.is_string_view, types.is_null
    for field in fields:
        kind = field.type.value_type if types.is_dictionary(field.type) else field.type
        if types.is_struct(field.type):
            yield from _columns(kind, (*parents, field.name))
        else:
            yield (*parents, field.name), any(holds(kind) for holds in texts)


def _parquet_batches(
    path: Path, columns: Sequence[KeyPath]
) -> Generator[list[list[Any]], None, None]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        sizes = [file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)]
        check_expansion(path, sum(sizes))
        rows, names = _rows_at_once(path, max(sizes, default=0)), list(map(".".join, columns))
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            yield _values(batch, columns)


def _arrow_batches(
    path: Path, columns: Sequence[KeyPath]
) -> Generator[list[list[Any]], None, None]:
    """pyarrow cannot say how large a compressed batch is before it has unpacked it."""
    from pyarrow import ipc, memory_map

    with memory_map(str(path)) as file:
        names = ipc.open_stream(file).schema.names
        file.seek(0)
        wanted = sorted({names.index(keys[0]) for keys in columns})
        for batch in ipc.open_stream(file, options=ipc.IpcReadOptions(included_fields=wanted)):
            size = batch.get_total_buffer_size()
            check_expansion(path, size)
            batch.validate(full=True)
            rows = _rows_at_once(path, size)
            for start in range(0, len(batch), rows):
                yield _values(batch.slice(start, rows), columns)


def _rows_at_once(path: Path, largest_part: int) -> int:
    """One value may be nearly all of its part of the file, and every row may repeat it."""
    return max(1, min(_BATCH_ROWS, most_unpacked(path) // max(largest_part, 1)))


def _values(batch: Any, columns: Sequence[KeyPath]) -> list[list[Any]]:
    def column(name: str, *fields: str) -> list[Any]:
        array = batch.column(name)
        for field in fields:
            array = array.flatten()[array.type.get_field_index(field)]
        return array.to_pylist()

    return [column(*keys) for keys in columns]
