"""Packed rows: a folder with `rows.npy` (rows x length) and `lengths.npy` (real tokens a row)."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.tokens.sequences import Ints
from llmmt.tokens.shuffle import Shuffle

ROWS, LENGTHS = "rows.npy", "lengths.npy"


def write_rows(
    folder: Path, streams: Sequence[Shuffle], length: int, start: list[int], dtype: np.dtype[Any]
) -> Ints:
    """Cut each stream into rows that open with `start`, and return their lengths.

    No token is dropped: a stream's last row is shorter, and is filled with zeros.
    """
    room = length - len(start)
    lengths = np.concatenate(
        [np.minimum(room, s.tokens - np.arange(0, s.tokens, room)) + len(start) for s in streams]
    ).astype(np.int32)
    np.save(folder / LENGTHS, lengths)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(lengths), length)}
    with (folder / ROWS).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for stream in streams:
            for text in _cut(stream.drain(), room, dtype):
                opening = np.tile(np.array(start, dtype), (len(text), 1))
                file.write(np.hstack([opening, text]).tobytes())
    return lengths


def _cut(blocks: Iterable[Ints], width: int, dtype: np.dtype[Any]) -> Iterable[Ints]:
    rest = np.empty(0, dtype)
    for block in blocks:
        ids = np.concatenate([rest, block])
        whole = len(ids) - len(ids) % width
        yield ids[:whole].reshape(-1, width)
        rest = ids[whole:]
    if len(rest):
        yield np.pad(rest, (0, width - len(rest)))[None]


@dataclass(frozen=True)
class PackedRows:
    folder: Path
    ids: Ints
    lengths: Ints
    manifest: Manifest

    @staticmethod
    def files(folder: Path) -> list[Path]:
        if not all((folder / name).is_file() for name in (ROWS, LENGTHS, MANIFEST)):
            raise LlmmtError(
                f"{folder} is not a folder of packed rows. Make one with `llmmt pack`."
            )
        return [folder / ROWS, folder / LENGTHS]

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            ids, lengths = (np.load(file, mmap_mode="r") for file in cls.files(folder))
        except (ValueError, EOFError):
            raise LlmmtError(f"{folder} is damaged. Remove it, and pack again.") from None
        return cls(folder, np.asarray(ids), np.asarray(lengths), Manifest.read(folder / MANIFEST))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> Ints:
        return self.ids[row, : self.lengths[row]]

    @property
    def length(self) -> int:
        return self.ids.shape[1]


class Source(NamedTuple):
    """One folder's part in a `Mixture`."""

    rows: PackedRows
    chosen: Ints
    """The rows that may be used, in the order in which epochs take them."""
    per_epoch: int


class Mixture:
    """Rows of several sources. Each epoch takes a source's next rows, so all are used in time."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.length = max(source.rows.length for source in sources)
        self._starts = [0, *accumulate(source.per_epoch for source in sources)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Ints:
        epoch, place = divmod(index, len(self))
        number = bisect_right(self._starts, place) - 1
        rows, chosen, per_epoch = self.sources[number]
        return rows[int(chosen[(epoch * per_epoch + place - self._starts[number]) % len(chosen)])]
