"""Data-parallel decoding: a copy of the model on each of several GPUs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from llmmt.decode.search import Decoder, Hypothesis, OnProgress, Request, Search
from llmmt.runtime.workers import worker_pool

_ROWS_WORTH_A_DEVICE = 256
_loaded_in_worker: dict[str, Decoder] = {}


class Replicas:
    """A `Decoder` that runs the first device itself, and each other one in a process of its own.

    Threads would contend for the GIL between kernels. The other devices load the model
    when a call first has enough work for them.
    """

    def __init__(self, load: Callable[[str], Decoder], devices: Sequence[str]) -> None:
        self.load, self.devices = load, devices
        self.workers: list[Any] = []

    @cached_property
    def own(self) -> Decoder:
        return self.load(self.devices[0])

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        worthwhile = len(requests) * search.width // _ROWS_WORTH_A_DEVICE
        count = max(1, min(len(self.devices), len(requests), worthwhile))
        self._start_workers(count - 1)
        # Round-robin over the sorted requests, so that every device takes about equally long.
        order = sorted(range(len(requests)), key=lambda index: requests[index].limit)
        shares = [order[first::count] for first in range(count)]
        mine, *theirs = ([requests[index] for index in share] for share in shares)
        futures = [
            worker.submit(_decode_in_worker, self.load, device, share, search, stops)
            for worker, device, share in zip(self.workers, self.devices[1:], theirs, strict=False)
        ]
        results = [self.own.decode(mine, search, stops, tick)]
        for future in futures:
            results.append(future.result())
            tick(len(results[-1]))
        found = dict(zip(chain(*shares), chain(*results), strict=True))
        return [found[index] for index in range(len(requests))]

    def _start_workers(self, count: int) -> None:
        self.workers += [worker_pool(1) for _ in range(count - len(self.workers))]


def _decode_in_worker(
    load: Callable[[str], Decoder],
    device: str,
    requests: Sequence[Request],
    search: Search,
    stops: frozenset[int],
) -> list[list[Hypothesis]]:
    if device not in _loaded_in_worker:
        _loaded_in_worker[device] = load(device)
    return _loaded_in_worker[device].decode(requests, search, stops, lambda count: None)
