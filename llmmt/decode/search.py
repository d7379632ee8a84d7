"""The decoder interface: search settings, requests and outputs, all in token ids."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Protocol

from llmmt.runtime.iteration import batched

OnProgress = Callable[[int], object]
"""Called with the number of sentences that have just finished."""


@dataclass(frozen=True)
class Search:
    """Greedy by default; beam search if `beam` is above 1; sampling if there are `samples`."""

    beam: int = 1
    length_penalty: float = 1.0
    samples: int = 0
    epsilon: float = 0.02
    """Sampling never draws a token less probable than this, unless it is the best one."""
    seed: int = 0

    @property
    def width(self) -> int:
        """The most rows of a batch that one sentence takes."""
        return self.samples or self.beam


class Request(NamedTuple):
    prompt: list[int]
    limit: int
    """The most tokens to write, the stop token included."""


class Decoder(Protocol):
    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[list[int]]]:
        """For each request its one output, or its samples.

        An output ends with its stop token, so one that does not has reached its limit.
        """


def cut(ids: list[int], limit: int, stops: frozenset[int]) -> list[int]:
    """`ids` up to the first stop token, or up to the limit."""
    return ids[: min(limit, next((n for n, id_ in enumerate(ids, 1) if id_ in stops), limit))]


def fixed_batches(requests: Sequence[Request], search: Search, rows: int) -> Iterator[list[int]]:
    """Batches of indices, sorted by length, for libraries that take one limit for a whole batch.

    Beam search gets batches of equal limits, since its result depends on the limit. Other outputs
    can be cut afterwards.
    """
    order = sorted(range(len(requests)), key=lambda i: (requests[i].limit, len(requests[i].prompt)))
    for _, alike in groupby(reversed(order), lambda i: search.beam > 1 and requests[i].limit):
        yield from batched(alike, max(1, rows // search.width))
