"""The decoder interface: search settings, requests and outputs, all in token ids."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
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
    temperature: float = 1.0
    n_best: int = 1
    """How many of the finished beams to return. At most `beam`."""
    log_probs: bool = False
    """Whether the caller reads `Hypothesis.log_prob`. If not, a decoder may leave it NaN."""

    @property
    def slots(self) -> int:
        """How many independent searches a sentence gets."""
        return self.samples or 1

    @property
    def rows(self) -> int:
        """The rows of a batch that each of them takes."""
        return 1 if self.samples else self.beam

    @property
    def width(self) -> int:
        """The most rows of a batch that one sentence takes."""
        return self.slots * self.rows


class Request(NamedTuple):
    prompt: list[int]
    limit: int
    """The most tokens to write, the stop token included."""


class Hypothesis(NamedTuple):
    ids: list[int]
    """They end with a stop token, unless they have reached their limit."""
    log_prob: float
    """Their summed log-probability under the model, at a temperature of 1."""


class Decoder(Protocol):
    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        """For each request its samples, or its `n_best` outputs with the best first."""


def cut(ids: list[int], limit: int, stops: frozenset[int]) -> list[int]:
    """`ids` up to the first stop token, or up to the limit."""
    return ids[: min(limit, next((n for n, id_ in enumerate(ids, 1) if id_ in stops), limit))]


def sorted_batches(requests: Sequence[Request], size: int) -> Iterator[list[int]]:
    """Batches of indices, the longest requests first."""
    order = sorted(range(len(requests)), key=lambda i: (requests[i].limit, len(requests[i].prompt)))
    return batched(reversed(order), size)


def fixed_batches(requests: Sequence[Request], search: Search, rows: int) -> Iterator[list[int]]:
    """`sorted_batches` for a library that takes one limit for a whole batch.

    Beam search gets batches of equal limits, since its result depends on the limit. Other outputs
    can be cut afterwards.
    """
    order = chain(*sorted_batches(requests, 1))
    for _, alike in groupby(order, lambda i: search.beam > 1 and requests[i].limit):
        yield from batched(alike, max(1, rows // search.width))
