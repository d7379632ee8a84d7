"""Per-token log-probabilities through the output layer, a slice of tokens at a time.

A token's gradient may depend on its whole sequence, so it is not known while its logits are at
hand. The backward pass computes them again, except for the last slice's, which are kept.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from llmmt.models.head_loss import (
    PLAIN_MEMORY,
    HeadLoss,
    LogitTransform,
    less_targets,
    slice_tokens,
)
from llmmt.models.linear import add_weight_gradient
from llmmt.models.onednn import linear


class HeadLogProbs(HeadLoss):
    def compile_kernel(self, wanted: bool) -> None:
        prepared: Any = partial(torch.compile, dynamic=True) if wanted else lambda kernel: kernel
        self.forward_kernel, self.backward_kernel = map(prepared, (_log_probs, _gradient))

    def forward(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The log-probability of each of `targets` after its row of `hidden`."""
        step = slice_tokens(hidden.device.type, self.vocabulary)
        if self.is_fused:
            return _SlicedLogProbs.apply(hidden, self.weight, self.bias, targets, self, step)
        step = math.ceil(step / PLAIN_MEMORY)
        slices = zip(hidden.split(step), targets.split(step), strict=True)
        return torch.cat([checkpoint(self._unfused, *x, use_reentrant=False) for x in slices])

    def _unfused(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return self.logits(hidden).log_softmax(-1).gather(1, targets[:, None])[:, 0]


def _log_probs(outputs: Tensor, targets: Tensor, transform: LogitTransform) -> Tensor:
    if torch.compiler.is_compiling():  # only over a known length is softmax one pass
        torch._dynamo.mark_static(outputs, 1)
    logits = transform.apply(outputs)
    if transform.may_overwrite(logits):  # their softmax stays the same, for the backward pass
        return torch.log_softmax(logits, -1, out=logits).gather(1, targets[:, None])[:, 0]
    return logits.gather(1, targets[:, None])[:, 0].float() - logits.float().logsumexp(-1)


def _gradient(
    outputs: Tensor, targets: Tensor, d_log_probs: Tensor, transform: LogitTransform
) -> Tensor:
    """The gradient with respect to the head's `outputs`, which it uses up."""
    if torch.compiler.is_compiling():
        torch._dynamo.mark_static(outputs, 1)
    logits = transform.apply(outputs)
    if transform.may_overwrite(logits):
        chances = torch.softmax(logits, -1, out=logits)
    else:
        chances = logits.softmax(-1, dtype=torch.float32)
    d_logits = less_targets(chances, targets, 1.0).mul_(-d_log_probs[:, None])
    return transform.backward(d_logits, logits).to(outputs.dtype)


class _SlicedLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        head: HeadLogProbs,
        step: int,
    ) -> Tensor:
        log_probs = hidden.new_empty(len(targets), dtype=torch.float32)
        # From the end, so that the slice that is kept is a full one.
        ctx.slices = [slice(max(0, end - step), end) for end in range(len(hidden), 0, -step)]
        for part in reversed(ctx.slices):
            ctx.outputs = None  # before the next slice's are made
            ctx.outputs = linear(hidden[part], weight, bias)
            wanted = targets[part].clone()  # a view's offset would make a second compiled graph
            log_probs[part] = head.forward_kernel(ctx.outputs, wanted, head.transform)
        ctx.save_for_backward(hidden, weight, bias, targets)
        ctx.head, ctx.gradient_sum = head, head.gradient_sum
        return log_probs

    @staticmethod
    def backward(ctx: Any, d_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        (hidden, weight, bias, targets), head = ctx.saved_tensors, ctx.head
        _, trains_weight, trains_bias, *_ = ctx.needs_input_grad
        d_hidden, weight_sum, d_weight = torch.empty_like(hidden), ctx.gradient_sum, None
        if trains_weight and weight_sum is None:  # the first slice fills it
            empty = torch.empty_like if ctx.slices else torch.zeros_like
            weight_sum = d_weight = empty(weight, dtype=torch.float32)
        d_bias = torch.zeros_like(bias, dtype=torch.float32) if trains_bias else None
        for number, part in enumerate(ctx.slices):
            outputs = linear(hidden[part], weight, bias) if number else vars(ctx).pop("outputs")
            own = targets[part].clone(), d_log_probs[part].clone()
            d_outputs = head.backward_kernel(outputs, *own, head.transform)
            d_hidden[part] = linear(d_outputs, weight.T)
            if trains_weight:
                adds = number > 0 or d_weight is None
                add_weight_gradient(weight_sum, d_outputs, hidden[part], beta=int(adds))
            if d_bias is not None:
                d_bias += d_outputs.sum(0, dtype=torch.float32)
            del outputs, d_outputs  # before the next slice's are made
        return d_hidden, d_weight, d_bias, None, None, None
