"""Rows from several packed folders, each seen as often as its weight says."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from llmmt.tokens.rows import PackedRows
from llmmt.tokens.sequences import Ints


class Source(NamedTuple):
    rows: PackedRows
    chosen: Ints
    """The rows that may be used, in the order in which epochs take them."""
    per_epoch: int


class Mixture:
    """Each epoch takes a source's next rows, so a small weight still gets through all of them."""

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
