"""Batching and mapping over streams, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while block := list(islice(iterator, size)):
        yield block


def map_ahead(work: Callable[[T], U], items: Iterable[T], depth: int = 2) -> Iterator[U]:
    """`map` on threads, in order and in bounded memory: tokenizers run while Python reads on."""
    with ThreadPoolExecutor(depth) as pool:
        running: deque[Future[U]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > depth:
                yield running.popleft().result()
        yield from (future.result() for future in running)
