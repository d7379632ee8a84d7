"""Decoding with random weights, where each output is made to end at a known length."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from llmmt.decode.search import Request
from llmmt.decode.strategies import Strategy, new_strategy


def stopping_at(lengths: dict[tuple[int, ...], int]) -> Callable[..., Strategy]:
    """An engine's `new_strategy`, with `lengths` by prompt.

    The engine plans with the real limits, and is surprised by each stop as by an end token.
    """

    def stopped(*arguments: Any) -> Strategy:
        strategy = new_strategy(*arguments)
        start = strategy.start

        def start_stopped(slots: Tensor, requests: Sequence[Request]) -> None:
            start(slots, [Request(prompt, lengths[tuple(prompt)]) for prompt, _ in requests])

        strategy.start = start_stopped
        return strategy

    return stopped
