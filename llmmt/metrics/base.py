"""What every metric offers: statistics for each segment, and a score from their sum."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from llmmt.metrics.ngrams import Floats

Lines = Sequence[str]
"""One text for each segment of a test set: its sources, one reference, or a system's outputs."""


class Measured(NamedTuple):
    """One system under one metric."""

    statistics: Floats
    """A row for each segment. Rows add up, which is what makes resampling cheap."""
    segment_scores: Floats
    truncated_lines: list[int] | None = None
    """The indices of the segments that were too long for the metric, and were truncated."""

    @property
    def truncated(self) -> int | None:
        return None if self.truncated_lines is None else len(self.truncated_lines)


class Metric(Protocol):
    is_mean: bool
    """Whether a system's score is the mean of its segments' scores."""

    @property
    def signature(self) -> str: ...

    def measure(
        self, sources: Lines | None, references: Sequence[Lines], systems: Sequence[Lines]
    ) -> list[Measured]: ...

    def score(self, sums: Floats) -> Floats:
        """The score, in percent, for each row of summed statistics."""
