"""A thread that writes to disk while training goes on, and the timing of checkpoints."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Self

from llmmt.runtime.devices import available_host_memory
from llmmt.runtime.distributed import ProcessGroup

_WORTH_A_THREAD_BYTES = 2**26
_SHARE_OF_FREE_MEMORY = 0.7
USUAL_SAVE_MINUTES = 30
_SHARE_OF_TIME = 0.015  # of the 2% that saving may take; the rest is for the models that are kept


class BackgroundWriter:
    """Runs jobs in order, so a checkpoint never appears before a model that it refers to."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._thread = ThreadPoolExecutor(1, "writer")
        self.cancelled = Event()
        self._last: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """A save that began before a fault is sound, and is finished. A second Ctrl-C ends it."""
        if kind is KeyboardInterrupt:
            self.cancelled.set()
        self._thread.shutdown()

    @property
    def is_busy(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def has_failed(self) -> bool:
        return self._last is not None and self._last.done() and bool(self._last.exception())

    def spare_memory(self) -> float:
        """The bytes of host memory that each rank may fill with copies. Every rank must ask."""
        each = available_host_memory() / self._group.local_size
        return _SHARE_OF_FREE_MEMORY * min(self._group.gather(each))

    def submit(self, job: Callable[[], object], size: float = 0) -> None:
        """Queue a job that writes `size` bytes. A small one is done at once, if none is ahead."""
        earlier = self._last

        def unless_one_failed() -> None:
            if earlier:
                earlier.result()
            job()

        if self.is_busy or size >= _WORTH_A_THREAD_BYTES:
            self._last = self._thread.submit(unless_one_failed)
        else:
            unless_one_failed()

    def wait(self) -> None:
        """Until every rank's jobs are done. If one failed, every rank gets its error."""
        self._group.on_each(lambda: self._last.result() if self._last else None)


class CheckpointTimer:
    """Says when a checkpoint is due. Unless the user set the interval, slow saves stretch it."""

    def __init__(self, minutes: float | None) -> None:
        self._minutes = minutes
        self.seconds = 60 * (minutes or USUAL_SAVE_MINUTES)
        self._saved_at = time.monotonic()

    def is_due(self, still_writing: bool) -> bool:
        if still_writing and not self._minutes:
            return False
        return time.monotonic() - self._saved_at > self.seconds

    def restart(self, stall: float) -> None:
        """After a checkpoint that held training up for `stall` seconds."""
        self._saved_at = time.monotonic()
        if not self._minutes:
            self.seconds = max(60 * USUAL_SAVE_MINUTES, stall / _SHARE_OF_TIME)
