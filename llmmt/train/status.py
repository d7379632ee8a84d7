"""The progress file of a run, which other processes can read without torch."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

_FILE = "progress.json"


class TrainingStatus(BaseModel):
    step: int
    total: int
    saved_step: int
    """That of the newest checkpoint; 0 if there is none."""
    loss: float | None = None
    """The mean training loss of the last few updates."""
    dev_loss: float | None = None
    tokens_per_second: float | None = None
    seconds_left: float | None = None
    """At the rate since this process's first update, with evaluations and saving counted in."""
    written: float = 0
    """When, in seconds since 1970."""

    @classmethod
    def read(cls, work: Path) -> Self | None:
        """From a draft's work folder, `OUT.partial`. None if training has not begun there."""
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((work / _FILE).read_bytes())
        return None

    def write(self, work: Path) -> None:
        """With no fsync, which would wait for a checkpoint that is being written."""
        self.written, aside = time.time(), work / f"{_FILE}.new"
        with suppress(OSError):  # no run should end over it
            aside.write_text(self.model_dump_json())
            aside.replace(work / _FILE)
