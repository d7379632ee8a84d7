"""Clipped n-gram matches, counted with NumPy for many segments at once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
_SYMBOL_BITS = 31


class Symbols(NamedTuple):
    """Segments laid end to end, as a number for each character or word."""

    values: Integers
    lengths: Integers

    def segment_of_each(self) -> Integers:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def room(self) -> Integers:
        """For each position, the length of the longest n-gram that starts there."""
        return np.repeat(self.lengths.cumsum(), self.lengths) - np.arange(len(self.values))

    def totals(self, orders: int) -> Integers:
        """How many n-grams each segment has: segments by orders."""
        return np.maximum(self.lengths[:, None] - np.arange(orders), 0)


def characters(texts: Sequence[str]) -> Symbols:
    """Code points, without white space."""
    squeezed = ["".join(text.split()) for text in texts]
    points = np.frombuffer("".join(squeezed).encode("utf-32-le"), "<u4")
    return Symbols(points.astype(np.int64), _lengths(squeezed))


def words(*texts: Sequence[Sequence[str]]) -> list[Symbols]:
    """Tokenized texts, in which the same word has the same number."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    values = (map(numbers.__getitem__, chain.from_iterable(sentences)) for sentences in texts)
    return [
        Symbols(np.fromiter(numbered, np.int64), _lengths(sentences))
        for numbered, sentences in zip(values, texts, strict=True)
    ]


def _lengths(segments: Sequence[Sequence[Any]]) -> Integers:
    return np.fromiter(map(len, segments), np.int64, len(segments))


class ReferenceNgrams:
    """The n-grams of one or more references, each with its highest count in any of them.

    An n-gram's key is the index of the (n-1)-gram that it extends, joined to its last symbol.
    The 0-gram is the segment itself, so keys are exact and never match across segments.
    """

    def __init__(self, references: Sequence[Symbols], orders: int) -> None:
        self._tables = []
        joined = Symbols(*map(np.concatenate, zip(*references, strict=True)))
        segments = np.arange(len(references[0].lengths))
        room, prefix = joined.room(), joined.segment_of_each() % len(segments)
        starts, ends = np.arange(len(room)), np.cumsum([len(x.values) for x in references])
        for offset in range(orders):
            fits = room[starts] > offset
            starts = starts[fits]
            keys = prefix[fits] << _SYMBOL_BITS | joined.values[starts + offset]
            table, prefix = np.unique(keys, return_inverse=True)
            by_reference = np.split(prefix, np.searchsorted(starts, ends[:-1]))
            counts = np.max([np.bincount(x, minlength=len(table)) for x in by_reference], axis=0)
            segments = segments[table >> _SYMBOL_BITS]
            self._tables.append((table, counts, segments))

    def matches(self, hypotheses: Symbols) -> Floats:
        """The clipped matches of each hypothesis with its references: segments by orders."""
        found = np.zeros((len(hypotheses.lengths), len(self._tables)))
        room, prefix = hypotheses.room(), hypotheses.segment_of_each()
        starts = np.arange(len(room))
        for offset, (table, counts, segments) in enumerate(self._tables):
            if not len(table):
                break
            fits = room[starts] > offset
            starts = starts[fits]
            keys = prefix[fits] << _SYMBOL_BITS | hypotheses.values[starts + offset]
            places = np.minimum(np.searchsorted(table, keys), len(table) - 1)
            matched = table[places] == keys
            starts, prefix = starts[matched], places[matched]  # only a match can be extended
            clipped = np.minimum(np.bincount(prefix, minlength=len(table)), counts)
            found[:, offset] = np.bincount(segments, clipped, len(found))
        return found


def mutual_matches(texts: Symbols, orders: int) -> Floats:
    """The clipped matches of every text with every other: texts by texts by orders."""
    size = len(texts.lengths)
    found = np.zeros((size, size, orders))
    room, owners = texts.room(), texts.segment_of_each()
    starts, prefix = np.arange(len(room)), np.zeros(len(room), np.int64)
    for offset in range(orders):
        fits = room[starts] > offset
        starts = starts[fits]
        keys = prefix[fits] << _SYMBOL_BITS | texts.values[starts + offset]
        table, prefix = np.unique(keys, return_inverse=True)
        cells = owners[starts] * len(table) + prefix
        counts = np.bincount(cells, minlength=size * len(table)).reshape(size, len(table))
        # min(a, b) = sum over k of (a >= k) * (b >= k), which is one matrix product for each k.
        while counts.size:
            reached = (counts > 0).astype(np.float32)
            found[:, :, offset] += reached @ reached.T
            counts = counts[:, counts.max(axis=0) > 1] - 1
    return found
