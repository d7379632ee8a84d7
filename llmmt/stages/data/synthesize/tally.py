"""What a synthesis has written and dropped so far. A stopped job resumes from this record."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from llmmt.runtime.files import replace_file
from llmmt.runtime.work_folder import SAVED_LINES

_EXAMPLES = 20


class SynthesisTally(BaseModel):
    total: int
    """The lines to translate."""
    lines: int = 0
    pairs: int = 0
    size: int = 0
    """The bytes of the draft that hold those pairs. Any more are a half-written block."""
    dropped: dict[str, int] = {}
    examples: dict[str, list[tuple[str, str]]] = {}
    """For each reason, the first lines that it dropped, with their translations."""
    seconds_left: float | None = None

    @classmethod
    def read(cls, work: Path) -> Self | None:
        """From a draft's work folder. None unless a synthesis has saved lines there."""
        try:
            return cls.model_validate_json((work / SAVED_LINES).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write(self, work: Path) -> None:
        replace_file(work / SAVED_LINES, self.model_dump_json().encode())

    def drop(self, reason: str, line: str, translation: str) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + 1
        if self.dropped[reason] <= _EXAMPLES:
            self.examples.setdefault(reason, []).append((line, translation))

    def results(self) -> dict[str, Any]:
        counts = {"lines": self.lines, "pairs": self.pairs, "dropped": sum(self.dropped.values())}
        return counts | dict(sorted(self.dropped.items())) | {"details": {"dropped": self.examples}}
