"""The band of cosines that the filter keeps: deriving it, and showing how a corpus lies in it."""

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
SHUFFLES = 5
_FEWEST_SHUFFLED = 20
_QUANTILES = np.linspace(0.8, 0.99, 20)  # of the shuffled cosines: the thresholds to choose from
_MISMATCH_COST = 2  # keeping a mismatch does more harm than losing a translation
_BINS, _EXAMPLES = 100, 5


class Threshold(NamedTuple):
    cosine: float
    mismatch_rate: float
    """The estimated share of the corpus's pairs that are not translations."""


def derive_threshold(sample: Sequence[Pair], similarity: Similarity) -> Threshold:
    """The lowest cosine to keep, from a sample in random order and from shuffled copies of it."""
    true_pairs = set(sample)
    pairings = (
        Pair(pair.source, sample[(index + shift) % len(sample)].target)
        for shift in range(1, SHUFFLES + 1)
        for index, pair in enumerate(sample)
    )
    shuffled = [pair for pair in dict.fromkeys(pairings) if pair not in true_pairs]
    if len(shuffled) < _FEWEST_SHUFFLED:
        raise LlmmtError("There are too few pairs to derive a threshold from. Give --min.")
    cosines = similarity.cosines([*sample, *shuffled])
    return cheapest_threshold(cosines[: len(sample)], cosines[len(sample) :])


def cheapest_threshold(observed: Cosines, shuffled: Cosines) -> Threshold:
    """The threshold with the lowest expected cost of mismatches kept and translations lost.

    A corpus is a mixture of translations and of mismatches, whose cosines are like the shuffled
    ones. Half of the mismatches and almost no translations lie below the shuffled median, which
    gives the mixing rate (Storey's estimator).
    """
    rate = min(1.0, 2 * float(np.mean(observed < np.median(shuffled))))
    thresholds = np.quantile(shuffled, _QUANTILES)
    removed = np.mean(observed < thresholds[:, None], axis=1)
    translations_lost, mismatches_kept = removed - rate * _QUANTILES, rate * (1 - _QUANTILES)
    best = np.argmin(translations_lost + _MISMATCH_COST * mismatches_kept)
    return Threshold(round(float(thresholds[best]), 3), rate)


def histogram(cosines: Cosines) -> dict[str, Any]:
    counts, edges = np.histogram(cosines, _BINS, range=(-1, 1))
    return {"edges": edges.astype(float).round(2).tolist(), "counts": counts.tolist()}


def nearest(cosines: Cosines, threshold: float) -> list[int]:
    """The indices of the few cosines just below `threshold`, and of those just above it."""

    def closest(side: NDArray[np.bool_]) -> list[int]:
        distances = np.where(side, np.abs(cosines - threshold), np.inf)
        places = []
        for _ in range(min(_EXAMPLES, int(side.sum()))):  # sorting would take far more memory
            places.append(int(distances.argmin()))
            distances[places[-1]] = np.inf
        return places

    return closest(cosines < threshold)[::-1] + closest(cosines >= threshold)
