"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys
from typing import Any, NoReturn

from tqdm import tqdm

from llmmt.runtime.ranks import Ranks


def say(message: str) -> None:
    if Ranks.from_environment().is_main:
        tqdm.write(message, file=sys.stderr)


def progress(title: str, total: int | None, unit: str, **options: Any) -> "tqdm[NoReturn]":
    """A bar that shows only once work has taken a second, and is sparing in a log file."""
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        delay=1 if interactive else 5,
        mininterval=0.2 if interactive else 15,
        maxinterval=60,
        dynamic_ncols=True,
        disable=not Ranks.from_environment().is_main,
        **options,
    )
