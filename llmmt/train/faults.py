"""What can end a run from outside: a signal, a full card, or a rank that has died."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from llmmt.runtime.distributed import lost_contact
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say

_LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn the first SIGTERM or Ctrl-C into a request, so that the run can save before it ends."""
    requested = threading.Event()

    def request(number: int, _frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()
        say("Saving after this update, then stopping. Ctrl-C again stops at once.")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    earlier = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def explained_faults() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise LlmmtError(
            "The GPU ran out of memory. Check that no other job is using it; or lower "
            "--micro-batch, raise --recompute, or pass --offload. Checkpoints are intact."
        ) from None
    except RuntimeError as error:
        lost = any(sign in str(error) for sign in _LOST_PEER)
        if not lost and not isinstance(error, torch.distributed.DistError):
            raise
        raise lost_contact(error) from None
