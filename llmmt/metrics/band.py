"""The band of cosines that the filter keeps, and a picture of where a corpus lies in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmmt.corpus.pairs import Pair
from llmmt.metrics.similarity import Cosines, Similarity
from llmmt.runtime.errors import LlmmtError


class Band(NamedTuple):
    min: float
    max: float

    def __str__(self) -> str:
        return f"{self.min:g} <= cosine < {self.max:g}"


PAPER_BAND = Band(0.4, 0.95)
NEAR_COPY = 0.999
MISMATCHES_BELOW = 0.99
_MISMATCHES_A_PAIR, _FEWEST_MISMATCHES = 5, 20
_BINS, _EXAMPLES = 100, 5


def chance_level(sample: Sequence[Pair], similarity: Similarity) -> float:
    """The cosine that nearly all wrong pairings stay below. `sample` is in random order."""
    true_pairs = set(sample)
    pairings = (
        Pair(pair.source, sample[(index + shift) % len(sample)].target)
        for shift in range(1, _MISMATCHES_A_PAIR + 1)
        for index, pair in enumerate(sample)
    )
    mismatched = [pair for pair in dict.fromkeys(pairings) if pair not in true_pairs]
    if len(mismatched) < _FEWEST_MISMATCHES:
        raise LlmmtError("There are too few pairs to derive a threshold from. Give --min.")
    return round(float(np.quantile(similarity.cosines(mismatched), MISMATCHES_BELOW)), 3)


def histogram(cosines: Cosines) -> dict[str, Any]:
    counts, edges = np.histogram(cosines, _BINS, range=(-1, 1))
    return {"edges": edges.astype(float).round(2).tolist(), "counts": counts.tolist()}


def nearest(cosines: Cosines, threshold: float) -> list[int]:
    """The places of the few cosines just below `threshold`, and of those just above it."""

    def closest(side: NDArray[np.bool_]) -> list[int]:
        distances = np.where(side, np.abs(cosines - threshold), np.inf)
        places = []
        for _ in range(min(_EXAMPLES, int(side.sum()))):  # sorting would take far more memory
            places.append(int(distances.argmin()))
            distances[places[-1]] = np.inf
        return places

    return closest(cosines < threshold)[::-1] + closest(cosines >= threshold)
