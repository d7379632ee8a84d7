"""What the checks find, and how it is printed."""

from textwrap import TextWrapper
from typing import Literal

from pydantic import BaseModel, computed_field

Status = Literal["ok", "warning", "fault", "skipped"]
ANOTHER_TORCH = "Another release of torch, or a newer driver, may mend it."
_INDENT = " " * 22


class Finding(BaseModel):
    status: Status
    """A fault stops jobs or means a wrong kernel. A warning is a limit that only some jobs meet."""
    detail: str
    remedy: str = ""
    figures: dict[str, float] = {}
    """What was measured, in bytes, seconds and shares."""


class Checkup(BaseModel):
    findings: dict[str, Finding]
    """By the name of the check."""
    seconds: float
    log: str
    """The file that holds all that the checks printed."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_status(self) -> int:
        return int(any(finding.status == "fault" for finding in self.findings.values()))

    def __str__(self) -> str:
        lines = []
        for name, finding in self.findings.items():
            status = finding.status.upper() if finding.status == "fault" else finding.status
            lines.append(_wrap(f"{name:<13}{status:<9}", finding.detail))
            lines += [_wrap(_INDENT, f"Remedy: {finding.remedy}")] if finding.remedy else []
        statuses = [finding.status for finding in self.findings.values()]
        counts = [_count(statuses.count(status), status) for status in ("fault", "warning")]
        ending = f" The checks' output is in {self.log}." if self.exit_status else ""
        return "\n".join([*lines, "", f"{' and '.join(counts)}, in {self.seconds:.0f} s.{ending}"])


def _wrap(head: str, text: str) -> str:
    wrapper = TextWrapper(100, initial_indent=head, subsequent_indent=_INDENT)
    wrapper.break_long_words = wrapper.break_on_hyphens = False  # paths and flags stay whole
    return wrapper.fill(text)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
