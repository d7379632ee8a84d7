"""Artificial pretraining data: rows of random token ids, generated on demand."""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from llmmt.tokens.seq2seq.vocabulary import SPECIALS
from llmmt.tokens.sequences import Ints, Sequences

Floats = NDArray[np.float64]


class Draw(IntEnum):
    """The uses of random numbers. Each has an independent stream."""

    ROW = auto()
    SPAN_RULE = auto()
    SPAN_START = auto()
    NOISE_RULE = auto()
    NOISE_TOKEN = auto()


def uniform(seed: int, use: Draw, rows: Ints, places: Ints | int = 0) -> Floats:
    """Numbers in [0, 1) that depend only on the arguments, so not on how rows are batched.

    This is SplitMix64 used as a hash. A generator for each row would keep a GPU waiting.
    """
    state = np.random.SeedSequence([seed, use]).generate_state(1, np.uint64)
    for counter in (rows, places):
        state = state + np.atleast_1d(counter).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return (state >> 11) / 2**53


def id_chances(kind: Literal["random", "zipf"], size: int, exponent: float) -> Floats:
    ranks = np.arange(1.0, size - SPECIALS + 1)
    return chances_of(np.pad(ranks ** (-exponent if kind == "zipf" else 0), (SPECIALS, 0)))


def chances_of(counts: Ints | Floats) -> Floats:
    """Normalise counts to probabilities, with none for the special tokens."""
    weights = counts * (np.arange(len(counts)) >= SPECIALS)
    return weights / weights.sum()


@dataclass(frozen=True)
class ArtificialRows:
    """A fixed set of `count` rows, each of `length` ids drawn independently."""

    chances: Floats
    length: int
    count: int
    seed: int
    first: int = 0
    """The number of its first row. Training and dev rows share a seed, but no numbers."""

    def __len__(self) -> int:
        return self.count

    def take(self, indices: Ints) -> Sequences:
        draws = uniform(self.seed, Draw.ROW, self.first + indices[:, None], np.arange(self.length))
        totals = np.cumsum(self.chances)
        ids = np.searchsorted(totals / totals[-1], draws.ravel(), side="right")
        return Sequences(ids, np.full(len(indices), self.length))
