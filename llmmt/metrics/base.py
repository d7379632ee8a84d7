"""What every metric offers: statistics for each segment, and a score from their sum."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from llmmt.metrics.ngrams import Floats


class Measured(NamedTuple):
    """One system under one metric."""

    statistics: Floats
    """A row for each segment. Rows add up, which is what makes resampling cheap."""
    segment_scores: Floats
    truncated: int | None = None
    """Segments of which the metric read only the beginning."""


class Metric(Protocol):
    is_mean: bool
    """Whether a system's score is the mean of its segments' scores."""

    @property
    def signature(self) -> str: ...

    def measure(
        self, sources: Sequence[str], references: Sequence[str], systems: Sequence[Sequence[str]]
    ) -> list[Measured]: ...

    def score(self, sums: Floats) -> Floats:
        """The score, from 0 to 100, for each row of summed statistics."""
