"""Worker processes that end when their parent does, even if it is killed."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_SECONDS = 0.2


def worker_pool(count: int) -> Executor:
    """loky's workers neither fork a process that holds a GPU nor run the user's script again."""
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(count, initializer=_exit_with, initargs=(os.getpid(),))


def map_in_workers(
    function: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[Result]:
    """`map`, in order, by `count` workers. Only a few items are read ahead."""
    pending: deque[Future[Result]] = deque()
    with worker_pool(count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _exit_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
