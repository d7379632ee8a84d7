"""Folders named step-N, which appear only once they are whole and safely on disk."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError

T = TypeVar("T")

UNFINISHED = "unfinished"


def step_folder(parent: Path, step: int) -> Path:
    return parent / f"step-{step}"


def steps_in(parent: Path) -> list[int]:
    return sorted(int(folder.name.removeprefix("step-")) for folder in parent.glob("step-*"))


def flush_to_disk(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())


def publish(parent: Path, step: int) -> None:
    """Rename the unfinished folder, whose files must be flushed, to that of `step`."""
    shutil.rmtree(step_folder(parent, step), ignore_errors=True)
    (parent / UNFINISHED).rename(step_folder(parent, step))


def write_unfinished(
    group: ProcessGroup, what: str, parent: Path, work: Callable[[], T]
) -> list[T]:
    """Run `work` on each rank. If any cannot write, the half-written folder is removed."""

    def explained() -> T:
        try:
            return work()
        except (OSError, SafetensorError) as error:
            raise LlmmtError(
                f"{what} could not be written to {parent} ({error}). Earlier checkpoints are "
                "intact: free some space, and run the same command."
            ) from None

    try:
        return group.on_each(explained)
    except LlmmtError:
        shutil.rmtree(parent / UNFINISHED, ignore_errors=True)
        raise
