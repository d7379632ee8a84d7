"""Token sequences of any length, held as two flat arrays, in memory or on disk."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from llmmt.tokens.tokenizer import Tokenizer

Ints = NDArray[np.integer[Any]]
BLOCK = 2048
"""Pairs tokenized in one call."""


def id_dtype(vocabulary: int) -> np.dtype[Any]:
    return np.dtype("<u2" if vocabulary <= 2**16 else "<u4")


def tokens_per_character(tokenizer: Tokenizer, texts: Sequence[str]) -> float:
    return sum(map(len, tokenizer.encode(texts))) / sum(map(len, texts))


class Sequences(NamedTuple):
    ids: Ints
    lengths: Ints

    @classmethod
    def of(cls, lists: list[list[int]], dtype: np.dtype[Any]) -> Self:
        lengths = np.fromiter(map(len, lists), np.int32, len(lists))
        return cls(np.fromiter(chain.from_iterable(lists), dtype, lengths.sum()), lengths)

    @classmethod
    def open(cls, stem: Path, dtype: np.dtype[Any]) -> Self:
        ids = np.asarray(np.memmap(stem.with_suffix(".ids"), dtype, "r"))
        return cls(ids, np.fromfile(stem.with_suffix(".lengths"), np.int32))

    def append_to(self, stem: Path) -> None:
        for suffix, array in ((".ids", self.ids), (".lengths", self.lengths)):
            with stem.with_suffix(suffix).open("ab") as file:
                file.write(array.tobytes())

    def starts(self) -> Ints:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def take(self, order: Ints, starts: Ints) -> "Sequences":
        """The sequences at `order`. The caller keeps `self.starts()`, which is costly to redo."""
        lengths = self.lengths[order]
        shift = starts[order] - (np.cumsum(lengths) - lengths)
        return Sequences(self.ids[np.repeat(shift, lengths) + np.arange(lengths.sum())], lengths)

    def each_followed_by(self, ending: list[int]) -> "Sequences":
        ends = np.repeat(np.cumsum(self.lengths), len(ending))
        ids = np.insert(self.ids, ends, np.tile(ending, len(self.lengths)))
        return Sequences(ids, self.lengths + len(ending))
