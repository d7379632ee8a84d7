"""Stopping at SIGTERM or Ctrl-C, with a checkpoint first."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.launch import SIGNALS_SKIP_LAUNCHER
from llmmt.runtime.progress import say

T = TypeVar("T")

_LONG_UPDATE_SECONDS = 5.0
_SET_BY_LAUNCHERS_THAT_KILL = ("CROSS_RANK", "TORCHELASTIC_RUN_ID")  # deepspeed, torchrun


class UpdateAbandoned(Exception):
    """Raised on every rank between two micro-batches, when the weights are still unchanged."""


class StopRequest:
    def __init__(self, group: ProcessGroup, saved_step: Callable[[], int]) -> None:
        self._group, self._saved_step = group, saved_step
        self.is_set = False
        self.last_update_seconds: float | None = None
        """The same on every rank; None before the first update."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Turn the first SIGTERM or Ctrl-C into a request, so that the run can save first."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
        earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def interruptible(self, micro_batches: Iterable[T]) -> Iterator[T]:
        """A short update is finished. A long one is given up, to leave the time for saving."""
        last, started = self.last_update_seconds, time.monotonic()
        for batch in micro_batches:
            if last is None or last > _LONG_UPDATE_SECONDS:
                is_long = (last or time.monotonic() - started) > _LONG_UPDATE_SECONDS
                if any(self._group.gather(self.is_set and is_long)):
                    raise UpdateAbandoned
            yield batch

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.is_set and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.is_set:
            self.is_set = True
            say(self._notice())

    def _notice(self) -> str:
        launcher_kills = any(name in os.environ for name in _SET_BY_LAUNCHERS_THAT_KILL)
        if not launcher_kills or SIGNALS_SKIP_LAUNCHER in os.environ:
            return "Saving a checkpoint, then stopping. Ctrl-C again gives up the save."
        return (
            "Trying to save a checkpoint, then stopping. If the launcher got this signal too, as "
            "with Ctrl-C, it kills the job in 30 s. Unless a save is reported by then, the run "
            f"will go on from update {self._saved_step():,}. A signal to one rank alone "
            f"(kill {os.getpid()}) leaves all the time that saving needs."
        )
