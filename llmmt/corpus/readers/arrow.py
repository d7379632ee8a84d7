"""Parquet, and the Arrow files that Hugging Face's `save_to_disk` writes.

Both compress, and both can store a repeated value once. So only the two columns of text are
unpacked, and never more rows at a time than could fit within the limit on expansion.
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llmmt.corpus.readers.blocks import Block, ReadOptions, in_blocks
from llmmt.corpus.readers.records import Keys
from llmmt.corpus.streams import check_expansion, most_unpacked
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file

_BATCH_ROWS = 256
Column = tuple[str, ...]
"""A column's name, then that of its field if it is a struct."""


def read_arrow(path: Path, reading: ReadOptions) -> Iterator[Block]:
    import pyarrow

    keys = Keys(require_file(path), reading)
    try:
        yield from in_blocks(_rows(path, keys))
    except (pyarrow.ArrowException, OSError, UnicodeError, struct.error) as error:
        raise LlmmtError(f"{path} cannot be read: {error}. Check it, or copy it again.") from None


def _rows(path: Path, keys: Keys) -> Iterator[tuple[str, str]]:
    batches = _arrow_batches if path.suffix.lower() == ".arrow" else _parquet_batches
    number = unpacked = 0
    for arrays in batches(path, keys):
        for sides in zip(*(array.to_pylist() for array in arrays), strict=True):
            number += 1
            source, target = keys.sentences(sides, "row", number)
            unpacked += len(source) + len(target) + 1
            yield source, target
        check_expansion(path, unpacked)


def _parquet_batches(path: Path, keys: Keys) -> Iterator[list[Any]]:
    from pyarrow import parquet

    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        columns = _text_columns(path, file.schema_arrow, keys)
        sizes = [file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)]
        check_expansion(path, sum(sizes))
        rows, names = _rows_at_once(path, max(sizes, default=0)), list(map(".".join, columns))
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            yield _arrays(batch, columns)


def _arrow_batches(path: Path, keys: Keys) -> Iterator[list[Any]]:
    from pyarrow import ipc, memory_map

    with memory_map(str(path)) as file:
        sizes = list(map(_unpacked_bytes, ipc.MessageReader.open_stream(file)))
        check_expansion(path, sum(sizes))
        rows = _rows_at_once(path, max(sizes, default=0))
        file.seek(0)
        stream = ipc.open_stream(file)
        columns = _text_columns(path, stream.schema, keys)
        for batch in stream:
            batch.select([column[0] for column in columns]).validate(full=True)
            for start in range(0, len(batch), rows):
                yield _arrays(batch.slice(start, rows), columns)


def _rows_at_once(path: Path, largest_part: int) -> int:
    """One value may be nearly all of its part of the file, and every row may repeat it."""
    return max(1, min(_BATCH_ROWS, most_unpacked(path) // max(largest_part, 1)))


def _text_columns(path: Path, schema: Any, keys: Keys) -> list[Column]:
    from pyarrow import types

    outline = {
        field.name: {inner.name: ((field.name, inner.name), inner.type) for inner in field.type}
        if types.is_struct(field.type)
        else ((field.name,), field.type)
        for field in schema
    }
    texts = types.is_string, types.is_large_string, types.is_string_view, types.is_null
    columns = []
    for side in keys.require(outline, "row", 1):
        kind = side[1] if isinstance(side, tuple) else None
        kind = kind.value_type if kind and types.is_dictionary(kind) else kind
        if kind is None or not any(holds(kind) for holds in texts):
            raise LlmmtError(f"{path}: a column of sentences is not text. Name other --columns.")
        columns.append(side[0])
    return columns


def _arrays(batch: Any, columns: Sequence[Column]) -> list[Any]:
    def array(name: str, field: str | None = None) -> Any:
        whole = batch.column(name)
        return whole if field is None else whole.flatten()[whole.type.get_field_index(field)]

    return [array(*column) for column in columns]


def _unpacked_bytes(message: Any) -> int:
    """What Arrow will allocate for a message. pyarrow has no way to ask before it unpacks.

    The numbers of the fields are those of the format's Message.fbs.
    """
    if message.type not in ("record batch", "dictionary"):
        return 0
    header = message.metadata.to_pybytes()

    def number(kind: str, place: int) -> int:
        return struct.unpack_from(f"<{kind}", header, place)[0]

    def child(table: int, field: int) -> int:
        """Where a flatbuffer table's field leads, or 0 if it is not set."""
        fields, entry = table - number("i", table), 4 + 2 * field
        offset = number("H", fields + entry) if entry < number("H", fields) else 0
        return offset and table + offset + number("I", table + offset)

    batch = child(number("I", 0), 2)
    batch = child(batch, 1) if message.type == "dictionary" else batch
    body, buffers, is_compressed = message.body, child(batch, 2), child(batch, 3)
    if not (body and buffers and is_compressed):
        return len(body or b"")
    places = (buffers + 4 + 16 * index for index in range(number("I", buffers)))
    starts = [number("Q", place) for place in places if number("Q", place + 8)]
    # A compressed buffer opens with its unpacked size, or with -1 if it was left as it is.
    return len(body) + sum(max(0, struct.unpack_from("<q", body, start)[0]) for start in starts)
