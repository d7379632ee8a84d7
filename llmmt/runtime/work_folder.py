"""OUT.partial, the folder in which an output is written until it is finished."""

import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.inventory import visible_names
from llmmt.runtime.manifest import MANIFEST

SAVED_LINES = "written.json"
"""Present once a translation has lines to resume from."""
_LOCK = "lock"


@dataclass(frozen=True)
class WorkFolder:
    path: Path

    @property
    def record(self) -> Path:
        """The manifest of the job that the folder belongs to."""
        return self.path / MANIFEST

    @property
    def has_progress(self) -> bool:
        """Whether it holds checkpoints or translated lines."""
        return any((self.path / name).exists() for name in ("checkpoints", SAVED_LINES))

    def locked(self, out: Path) -> AbstractContextManager[object]:
        """Create the folder, and keep other jobs out of it. `out` is for messages."""
        if self.path.exists() and any(self.path.iterdir()) and not (self.path / _LOCK).exists():
            raise LlmmtError(f"{self.path} is in the way and is not llmmt's. Move it.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise LlmmtError(
                f"Another job is writing {out}. Wait for it, or choose another --out."
            ) from None

    def clear(self) -> set[str]:
        """Delete all but the lock file, which marks the folder as llmmt's. Returns what is left.

        The record goes first, so that a half-deleted draft is never resumed.
        """
        self.record.unlink(missing_ok=True)
        for entry in set(self.path.iterdir()) - {self.path / _LOCK}:
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()
        return visible_names(self.path) - {_LOCK}

    def remove(self) -> None:
        """After `clear`."""
        shutil.rmtree(self.path, ignore_errors=True)
