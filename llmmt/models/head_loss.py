"""Cross-entropy through the output layer, a slice of tokens at a time.

The logits of a 2,048-token row take half a gigabyte in fp32. Here each slice's gradient is taken
while its logits are at hand, so they are never all held and never computed twice.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from llmmt.models.onednn import linear, weight_gradient

# Logits a slice: enough to fill a GPU; on a CPU, few enough that their memory is used again.
SLICE_LOGITS = {"cuda": 2**27, "cpu": 2**21}
FEWEST_TOKENS = 512  # every slice costs a pass over the whole head's gradient
LossAndGradient = Callable[[Tensor, Tensor, float], tuple[Tensor, Tensor]]


def slice_tokens(device_type: str, vocabulary: int) -> int:
    return max(FEWEST_TOKENS, SLICE_LOGITS[device_type] // vocabulary)


def _loss_and_gradient(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    loss = -(1 - smoothing) * log_probs.gather(1, targets[:, None]).sum()
    if smoothing:
        loss -= smoothing * log_probs.mean(-1).sum()
    gradient = log_probs.exp_()
    if smoothing:
        gradient -= smoothing / logits.shape[1]
    if torch.compiler.is_compiling():  # a comparison fuses into the softmax; a scatter does not
        is_target = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
        gradient = gradient - (1 - smoothing) * is_target
    else:
        gradient[torch.arange(len(targets), device=targets.device), targets] -= 1 - smoothing
    return loss, gradient.to(logits.dtype)


class _SlicedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        smoothing: float,
        kernel: LossAndGradient,
        learning: bool,
    ) -> Tensor:
        d_hidden, d_weight, d_bias = (
            torch.zeros_like(x, dtype=torch.float32)
            if learning and x is not None and need
            else None
            for x, need in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        )
        total = hidden.new_zeros((), dtype=torch.float32)
        step = slice_tokens(hidden.device.type, len(weight))
        for first in range(0, len(hidden), step):
            part = slice(first, first + step)
            logits = linear(hidden[part], weight, bias)
            loss, d_logits = kernel(logits, targets[part], smoothing)
            total += loss
            if d_hidden is not None:
                d_hidden[part] = linear(d_logits, weight.T)
            if d_weight is not None:
                d_weight += weight_gradient(d_logits, hidden[part])
            if d_bias is not None:
                d_bias += d_logits.sum(0, dtype=torch.float32)
        ctx.gradients = (d_hidden, d_weight, d_bias)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients
        return (*(g if g is None else g.mul_(scale) for g in gradients), None, None, None, None)


class HeadLoss(nn.Module):
    """A module that shares the head's parameters, so that ZeRO-3 gathers them for it."""

    def __init__(self, head: nn.Linear, smoothing: float = 0.0) -> None:
        super().__init__()
        self.weight, self.bias, self.smoothing = head.weight, head.bias, smoothing
        self.kernel: LossAndGradient = _loss_and_gradient

    def forward(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The loss summed over tokens. It is smoothed only in training."""
        smoothing = self.smoothing if self.training else 0.0
        learning = torch.is_grad_enabled()
        return _SlicedLoss.apply(
            hidden, self.weight, self.bias, targets, smoothing, self.kernel, learning
        )
