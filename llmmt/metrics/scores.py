"""The results of scoring: a system's score under one metric, and its output checks."""

from typing import Literal, get_args

from pydantic import BaseModel, computed_field

from llmmt.metrics.optimised import Optimised

Verdict = Literal["better", "worse", "tie"]
Fault = Literal[
    "empty",
    "copied",
    "wrong_language",
    "looping",
    "cut_off",
    "changed_numbers",
    "lost_placeholders",
]
FAULTS: tuple[Fault, ...] = get_args(Fault)
DEGENERATE: tuple[Fault, ...] = ("empty", "copied", "wrong_language", "looping")
"""The faults that make an output no translation at all."""
NEED_SOURCE: tuple[Fault, ...] = ("copied", "changed_numbers", "lost_placeholders")
EXTRA_LINES = "extra_lines"
"""A further fault, which only the decoder can see."""
TRUNCATED = "truncated"
"""Lines too long for COMET's encoder. They are listed with the faults, though they are none."""
LOWER_IS_BETTER = ("ter",)
_FAULT_WORDING = {
    "empty": "are empty",
    "copied": "repeat the source",
    "wrong_language": "are in the wrong language",
    "looping": "repeat themselves",
    "cut_off": "stop early",
    "changed_numbers": "change a number",
    "lost_placeholders": "lose a placeholder or a tag",
    EXTRA_LINES: "went on after a line break",
}
_WARNING_SHARE = 0.02
_USUAL_RATIOS = 0.7, 1.4

FaultyLines = dict[str, list[int]]
"""For each fault, the indices of the lines that have it."""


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
    changed_numbers: int | None = None
    lost_placeholders: int | None = None
    """These two are None without the source, and in the reports of earlier releases."""
    extra_lines: int | None = None
    """Outputs that went on after a line break. Known only for those that `evaluate` made."""
    length_ratio: float | None
    """The output's characters over the references' mean, without white space. None without any."""
    unrelated: bool = False
    """Whether the outputs resemble their own references hardly more than those of other lines."""

    @property
    def findings(self) -> dict[str, str]:
        """The warnings, by the name of the field that each is about."""
        found = {}
        if self.unrelated:
            found["unrelated"] = (
                "the output is unrelated to its references (noise, another test set, or lines "
                "out of order)"
            )
        for fault, wording in _FAULT_WORDING.items():
            if (count := getattr(self, fault) or 0) > _WARNING_SHARE * self.lines:
                found[fault] = f"{count:,} of {self.lines:,} lines {wording}"
        ratio = self.length_ratio
        if ratio is not None and not _USUAL_RATIOS[0] <= ratio <= _USUAL_RATIOS[1]:
            found["length_ratio"] = f"the output is {ratio:.2f} times as long as the reference"
        return found

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """The findings that are too large to be noise, in words."""
        return list(self.findings.values())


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
    optimised_on: list[Optimised] = []
    """How the system was optimised on this very metric, which then flatters it."""
