"""Restarting every rank of a job in place, unnoticed by its launcher.

When one rank fails in the middle of an update, the others wait inside NCCL for gradients that
never come, and DeepSpeed's buffers are half full. Only new processes are certain to be sound.
"""

import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from llmmt.runtime.distributed import ProcessGroup

_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 90  # NFS may take a minute to show a new file to other nodes
_allowed = threading.Event()


def allow_restarts() -> None:
    """Declare that this process runs one llmmt command and nothing else, so it may run it again.

    A user's own script or notebook is never restarted. Nor is `llmmt run --redo`, which would
    throw away the steps that it has just made again.
    """
    words = [word.partition("=")[0] for word in sys.argv[1:]]
    if not (words[:1] == ["run"] and "--redo" in words):
        _allowed.set()


class Restart:
    """Inside this context any one rank can restart all, by making `folder` on their shared disk."""

    def __init__(self, folder: Path, group: "ProcessGroup", port: int | None) -> None:
        """`port` is a free one on the main rank's host, at which the ranks meet again."""
        self._folder, self._group, self._port = folder, group, port
        self.is_possible = all(group.gather(_allowed.is_set()))
        self._is_over, self._restarting = threading.Event(), threading.Lock()
        group.on_main(lambda: shutil.rmtree(folder, ignore_errors=True))

    def __enter__(self) -> Self:
        if self.is_possible and self._group.size > 1:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        if self._folder.exists():  # the error at hand is only that of a peer's leaving
            self.now()

    def now(self) -> None:
        """Replace this process with a new run of its command, once every rank is about to."""
        with self._restarting:
            self._folder.mkdir(exist_ok=True)
            (self._folder / str(self._group.rank)).touch()
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self._all_are_ready() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 10)
            environment = dict(os.environ)
            if self._port:  # a new rendezvous: torchrun's own still lists the old connections
                environment.update(
                    MASTER_PORT=str(self._port), TORCHELASTIC_USE_AGENT_STORE="False"
                )
            for descriptor in [int(link.name) for link in Path("/dev/fd").iterdir()]:
                with suppress(OSError):  # sockets and the GPU are given up with their descriptors
                    os.set_inheritable(descriptor, descriptor <= 2)
            sys.stderr.flush()
            os.execve(sys.executable, sys.orig_argv, environment)

    def _all_are_ready(self) -> bool:
        return len(list(self._folder.iterdir())) >= self._group.size

    def _watch(self) -> None:
        while not self._is_over.wait(_POLL_SECONDS):
            if self._folder.exists():
                self.now()
