"""The results of scoring: a system's score under one metric, and its output checks."""

from typing import Literal

from pydantic import BaseModel

Verdict = Literal["better", "worse", "tie"]
FAULTS = ("empty", "copied", "wrong_language", "looping", "cut_off")
LOWER_IS_BETTER = ("ter",)


def merit(metric: str, value: float) -> float:
    """A score, or a difference of scores, with the sign that makes higher better."""
    return -value if metric in LOWER_IS_BETTER else value


class OutputChecks(BaseModel):
    """How many of a system's lines have each fault that a mean score would hide."""

    lines: int
    empty: int
    copied: int | None
    """None if the source was not given."""
    wrong_language: int
    looping: int
    cut_off: int
    extra_lines: int | None = None
    """Outputs that went on after a line break. Known only for those that `evaluate` made."""
    length_ratio: float
    """The output's length over the references' mean length, in characters without white space."""
    warnings: list[str]
    """The findings that are too large to be noise, in words."""


class Score(BaseModel):
    system: str
    metric: str
    score: float
    """From 0 to 100, COMET too. TER is an error rate: lower is better, and it can exceed 100."""
    interval: tuple[float, float]
    """The 95% bootstrap interval."""
    baseline: str | None = None
    """What the system was tested against. None for the baseline itself, or if there is none."""
    difference: float | None = None
    p_value: float | None = None
    holm_p_value: float | None = None
    """Corrected for the number of systems tested under this metric."""
    verdict: Verdict | None = None
    """From the difference and the uncorrected p-value."""
    truncated: int | None = None
    """Segments too long for COMET's encoder."""
    signature: str
    checks: OutputChecks
