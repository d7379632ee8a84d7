"""Decoding with random weights, where each output is made to end at a known length."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.search import Request, Search
from llmmt.decode.strategies import Strategy

Lengths = dict[tuple[int, ...], int]
"""By prompt, where its output is made to stop."""


@dataclass
class StoppedEngine(CausalEngine):
    """It plans with the real limits, and is surprised by each stop as by an end token."""

    lengths: Lengths = field(default_factory=dict)

    def strategy(self, search: Search, stops: frozenset[int], slots: int, limit: int) -> Strategy:
        strategy = super().strategy(search, stops, slots, limit)
        start = strategy.start

        def start_stopped(slots: Tensor, requests: Sequence[Request]) -> None:
            start(slots, [Request(prompt, self.lengths[tuple(prompt)]) for prompt, _ in requests])

        strategy.start = start_stopped
        return strategy
