"""A second module on a trained one's weights, for sampling and for the reference model."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from llmmt.models.alignment.log_probs import CompletionLogProbs


class Twin:
    """It has none of the trained module's compiled blocks or DeepSpeed's hooks, so a rank can run
    it any number of times, even under ZeRO-3. Make it before training starts.
    """

    def __init__(self, trained: CompletionLogProbs, keeps_start: bool) -> None:
        """With `keeps_start`, it copies the trainable weights: of an adapter, only the adapter.

        Switching the adapter off would not do, as it may have been trained or calibrated before.
        """
        self._borrowed = {
            weight: nn.Parameter(weight.new_empty(0), requires_grad=False)
            for weight in trained.parameters()
            if type(weight) is nn.Parameter  # 4-bit weights are frozen and whole, and are shared
        }
        copies: dict[int, Any] = {id(w): self._borrowed.get(w, w) for w in trained.parameters()}
        self._module = deepcopy(trained, copies).eval()
        kept = [weight for weight in self._borrowed if weight.requires_grad and keeps_start]
        self._start: dict[Tensor, Tensor] = {weight: weight.detach().clone() for weight in kept}

    def as_now(self) -> AbstractContextManager[CompletionLogProbs]:
        """Under ZeRO-3 this gathers the weights, so every rank must enter it."""
        return self._holding({})

    def as_at_start(self) -> AbstractContextManager[CompletionLogProbs]:
        assert self._start
        return self._holding(self._start)

    @contextmanager
    def _holding(self, others: dict[Tensor, Tensor]) -> Iterator[CompletionLogProbs]:
        with _gathered([weight for weight in self._borrowed if weight not in others]):
            for weight, own in self._borrowed.items():
                own.data = others.get(weight, weight).data
            try:
                with torch.no_grad():
                    yield self._module
            finally:
                for own in self._borrowed.values():
                    own.data = own.new_empty(0)


def _gathered(weights: list[nn.Parameter]) -> AbstractContextManager[Any]:
    if not any(hasattr(weight, "ds_numel") for weight in weights):
        return nullcontext()
    import deepspeed

    return deepspeed.zero.GatheredParameters(weights)
