"""Paired tests between two systems, confidence intervals, and Holm's correction."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from llmmt.metrics.ngrams import Floats
from llmmt.metrics.scores import Verdict, merit

PairedTest = Literal["bootstrap", "t-test", "sacrebleu-bs"]
_DRAWS_AT_ONCE = 4_000_000


def resampled_sums(statistics: Sequence[Floats], resamples: int, seed: int) -> list[Floats]:
    """Each table's column sums under each resample of its rows. All share the same resamples."""
    joined = np.hstack(statistics)
    size, rng = len(joined), np.random.default_rng(seed)
    step = max(_DRAWS_AT_ONCE // size, 1)
    sums = []
    for done in range(0, resamples, step):
        draws = rng.integers(size, size=(min(step, resamples - done), size))
        times_drawn = np.array([np.bincount(row, minlength=size) for row in draws], np.float64)
        sums.append(times_drawn @ joined)
    edges = np.cumsum([table.shape[1] for table in statistics])
    return np.split(np.vstack(sums), edges[:-1], axis=1)


def interval(resampled_scores: Floats) -> tuple[float, float]:
    """The central 95%."""
    low, high = np.percentile(resampled_scores, [2.5, 97.5])
    return float(low), float(high)


def bootstrap_p(difference: float, resampled_differences: Floats) -> float:
    """Two-sided: how often resampling moves the difference, either way, by its own size."""
    return _share(np.abs(resampled_differences - difference) >= abs(difference))


def sacrebleu_bootstrap_p(difference: float, resampled_differences: Floats) -> float:
    """As `sacrebleu --paired-bs`. It counts one tail, so it is about half of `bootstrap_p`."""
    sizes = np.abs(resampled_differences)
    return _share(sizes - sizes.mean() > abs(difference))


def least_p(statistics: Floats, other_statistics: Floats) -> float:
    """A lower bound on p: the sign test's, if every differing segment favours one system.

    No exact paired test gives less, but a bootstrap of a handful of segments would.
    """
    differing = int((statistics != other_statistics).any(axis=1).sum())
    return min(2 * 0.5**differing, 1)


def t_test_p(segment_differences: Floats) -> float:
    """The two-sided paired t-test, which gives `comet-compare` its verdict."""
    from scipy.special import stdtr

    size, mean = len(segment_differences), segment_differences.mean()
    if size < 2 or mean == 0:
        return 1.0
    error = segment_differences.std(ddof=1) / np.sqrt(size)
    return float(2 * stdtr(size - 1, -abs(mean) / error)) if error else 0.0


def verdict(metric: str, difference: float, p_value: float, alpha: float) -> Verdict:
    return "tie" if p_value >= alpha else "better" if merit(metric, difference) > 0 else "worse"


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values of one family of tests, corrected for their number, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()


def _share(extreme: NDArray[np.bool_]) -> float:
    """The observed test set counts as one more resample, so that p is never zero."""
    return float((extreme.sum() + 1) / (len(extreme) + 1))
