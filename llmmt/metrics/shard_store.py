"""A score for each pair of a corpus, stored a shard at a time under a hash of the shard's text."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain, compress

import numpy as np
import xxhash
from numpy.typing import NDArray

from llmmt.corpus.pairs import Pair
from llmmt.runtime.files import cache_folder, replace_file

PairScores = NDArray[np.float32]
PairsDone = Callable[[float], object]
"""A progress callback, which is given a number of pairs."""


class ShardStore(ABC):
    def __init__(self, kind: str, identity: str) -> None:
        """`identity` names everything other than the text that a score depends on."""
        self._store = cache_folder(f"{kind}/{xxhash.xxh3_128_hexdigest(identity.encode())}")

    def scores(
        self,
        shard: Sequence[Pair],
        wanted: NDArray[np.bool_] | None = None,
        advance: PairsDone = lambda pairs: None,
    ) -> PairScores:
        """A score for each pair that is `wanted`, and NaN for the others.

        The store is keyed by the whole shard, so that other cleaning rules find it too.
        """
        wanted = np.ones(len(shard), bool) if wanted is None else wanted
        text = "\n".join(chain.from_iterable(shard))
        file = self._store / xxhash.xxh3_128_hexdigest(text.encode())
        known = np.full(len(shard), np.nan, np.float32)
        if file.exists() and file.stat().st_size == known.nbytes:
            known = np.fromfile(file, np.float32)
        missing = wanted & np.isnan(known)
        if missing.any():
            pairs = list(compress(shard, missing))
            scale = len(shard) / len(pairs)
            known[missing] = self._compute(pairs, lambda done: advance(done * scale))
            replace_file(file, known.tobytes())
        else:
            advance(len(shard))
        return np.where(wanted, known, np.nan)

    @abstractmethod
    def _compute(self, pairs: Sequence[Pair], advance: PairsDone) -> PairScores: ...
