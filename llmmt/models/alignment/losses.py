"""The losses of GRPO, CPO and DPO, as TRL defines them by default. Each is summed over a batch."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from llmmt.models.alignment.log_probs import CompletionLogProbs


def kl_estimate(sampler: Tensor, other: Tensor) -> Tensor:
    """The k3 estimate of KL(sampler || other), from their log-probabilities of sampled tokens."""
    log_ratio = other - sampler
    return log_ratio.exp() - log_ratio - 1


class AlignmentLoss(CompletionLogProbs):
    def __init__(
        self,
        model: PreTrainedModel,
        longest_row: int,
        beta: float,
        temperature: float = 1.0,
        with_dropout: bool = False,
    ) -> None:
        super().__init__(model, longest_row, temperature, with_dropout)
        self.beta = beta
        self.sums: dict[str, Any] = {}
        """Figures for the log, summed on the device over the passes since it was cleared."""

    def _count(self, **figures: Tensor) -> None:
        for name, values in figures.items():
            self.sums[name] = self.sums.get(name, 0) + values.detach().sum()


class GrpoLoss(AlignmentLoss):
    """To be divided by the sampled tokens of the whole update.

    Each sample serves one update, so its importance ratio is 1: nothing is clipped, and the old
    policy needs no pass of its own.
    """

    def forward(self, **batch: Tensor) -> Tensor:  # type: ignore[override]
        log_probs, balancing = self.log_probs(batch)
        losses = -batch["values"][batch["owners"]]
        if self.beta:
            divergences = kl_estimate(log_probs, batch["reference"])
            losses = losses + self.beta * divergences
            self._count(kl=divergences)
        ratios = torch.exp(log_probs - log_probs.detach())
        return (ratios * losses).sum() + len(log_probs) * balancing


class PreferenceLoss(AlignmentLoss):
    """To be divided by the triples of the whole update. Chosen and rejected outputs alternate.

    CPO is DPO with reference log-probabilities of 0, and the chosen tokens' cross-entropy added.
    """

    def forward(self, **batch: Tensor) -> Tensor:  # type: ignore[override]
        log_probs, balancing = self.log_probs(batch)
        reference = batch["values"]
        totals = torch.zeros_like(reference).index_add(0, batch["owners"], log_probs)
        chosen, rejected = (totals - reference).view(-1, 2).unbind(1)
        margins = self.beta * (chosen - rejected)
        self._count(margin=margins, accuracy=margins > 0)
        cross_entropy = -batch["sft_weight"] * totals[::2].sum()
        return cross_entropy - nn.functional.logsigmoid(margins).sum() + len(margins) * balancing
