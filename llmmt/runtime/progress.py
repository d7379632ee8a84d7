"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys
from typing import Any, TextIO, cast

from tqdm import tqdm

from llmmt.runtime.ranks import Ranks


def say(message: str) -> None:
    if Ranks.from_environment().is_main:
        # On a terminal the bars are drawn again below the message. A log needs no second copy.
        tqdm.write(message, file=sys.stderr) if sys.stderr.isatty() else _log(message)


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class _LogFile:
    """Takes a bar's redrawings, and gives each a line of its own."""

    def write(self, text: str) -> None:
        if text.strip():
            _log(text.strip())


def progress(title: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar that shows only once work has taken a second, and is sparing in a log file."""
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        delay=1 if interactive else 5,
        mininterval=0.2 if interactive else 15,
        maxinterval=60,
        dynamic_ncols=interactive,
        file=sys.stderr if interactive else cast(TextIO, _LogFile()),
        disable=not Ranks.from_environment().is_main,
        **options,
    )
