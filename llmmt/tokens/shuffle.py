"""A uniform shuffle of more sequences than memory holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from llmmt.tokens.sequences import Ints, Sequences

_SEQUENCES_A_BUCKET = 500_000
_SEQUENCES_A_READ = 20_000


class Shuffle:
    """Writes each sequence to a random bucket on disk, then shuffles one bucket at a time."""

    def __init__(
        self, folder: Path, expected: int, dtype: np.dtype[Any], rng: np.random.Generator
    ) -> None:
        folder.mkdir()
        self._buckets = [folder / str(n) for n in range(1 + expected // _SEQUENCES_A_BUCKET)]
        self._dtype, self._rng = dtype, rng
        self.tokens = 0

    def add(self, block: Sequences) -> None:
        self.tokens += len(block.ids)
        dealt = self._rng.integers(len(self._buckets), size=len(block.lengths))
        starts = block.starts()
        for bucket in np.unique(dealt):
            block.take(np.flatnonzero(dealt == bucket), starts).append_to(self._buckets[bucket])

    def drain(self) -> Iterator[Ints]:
        """All the ids in their new order. Each bucket is deleted once read, to save disk."""
        for stem in self._buckets:
            if not stem.with_suffix(".ids").exists():
                continue
            bucket = Sequences.open(stem, self._dtype)
            order, starts = self._rng.permutation(len(bucket.lengths)), bucket.starts()
            for first in range(0, len(order), _SEQUENCES_A_READ):
                yield bucket.take(order[first : first + _SEQUENCES_A_READ], starts).ids
            stem.with_suffix(".ids").unlink()
