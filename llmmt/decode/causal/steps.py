"""A causal model's forward passes."""

from typing import Any

import torch
from torch import Tensor

from llmmt.decode.attention.kv_cache import Placement
from llmmt.decode.causal.attention import attending
from llmmt.decode.engine.steps import Steps
from llmmt.decode.transfers import upload


class CausalSteps(Steps):
    def __init__(self, model: Any, prefix: list[int], *arguments: Any) -> None:
        """Computes the `prefix`, with which every prompt must begin."""
        super().__init__(*arguments)
        self.model = model
        if prefix:
            pages = self.cache.take(len(prefix))
            self._prefill([prefix], [pages])
            self.prefix = pages

    def _prefill(
        self, prompts: list[list[int]], pages: list[list[int]], slots: Tensor | None = None
    ) -> tuple[Tensor, Placement]:
        placement = self._place(pages)
        tokens = upload([id_ for ids in prompts for id_ in ids[len(self.prefix) :]], self.device)
        return self._forward(tokens, placement, placement.starts[1:] - 1), placement

    def _next(self, tokens: Tensor, placement: Placement, slots: Tensor) -> Tensor:
        return self._forward(tokens, placement, 0)

    def _forward(self, tokens: Tensor, placement: Placement, wanted: Tensor | int) -> Tensor:
        with attending(placement, self.kernel):
            outputs = self.model(
                input_ids=tokens[None],
                position_ids=placement.positions[None],
                use_cache=False,
                logits_to_keep=wanted,
            )
        return outputs.logits[0].log_softmax(-1, dtype=torch.float32)
