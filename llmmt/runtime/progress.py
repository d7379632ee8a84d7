"""Progress and notices. They go to standard error, which leaves standard output to results."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, cast

from tqdm import tqdm

from llmmt.runtime.ranks import Ranks

_LOG_FILE = "LLMMT_LOG_FILE"  # in the environment, so that launched ranks write there too


def say(message: str) -> None:
    if Ranks.from_environment().is_main:
        # On a terminal the bars are drawn again below the message. A log needs no second copy.
        tqdm.write(message, file=sys.stderr) if sys.stderr.isatty() else _log(message)
        _append_to_log(message)


@contextmanager
def logging_to(file: Path) -> Iterator[None]:
    """Add every notice to `file` too, with its time, and the error that ends the block."""
    file.parent.mkdir(parents=True, exist_ok=True)
    os.environ[_LOG_FILE] = str(file)
    try:
        yield
    except BaseException as error:
        _append_to_log(f"stopped: {str(error) or type(error).__name__}")
        raise
    finally:
        del os.environ[_LOG_FILE]


def _append_to_log(message: str) -> None:
    if file := os.environ.get(_LOG_FILE):
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        with suppress(OSError), Path(file).open("a", encoding="utf-8") as log:
            log.writelines(f"{now} {line}\n" for line in message.strip().splitlines())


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
