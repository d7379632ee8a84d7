"""Per-token log-probabilities through the output layer, a slice of tokens at a time.

A token's gradient may depend on its whole sequence, so it is not known while its logits are at
hand. The backward pass computes them again, except for the last slice's, which are kept.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from llmmt.models.head_loss import PLAIN_MEMORY, HeadLoss, LogitTransform, slice_tokens
from llmmt.models.linear import add_weight_gradient
from llmmt.models.onednn import linear


class HeadLogProbs(HeadLoss):
    def compile_kernel(self, wanted: bool) -> None:
        self.kernels = [
            torch.compile(kernel, dynamic=True) if wanted else kernel
            for kernel in (_log_probs, _gradient_without_targets)
        ]

    def forward(self, hidden: Tensor, targets: Tensor, rows: Tensor | None = None) -> Tensor:
        """The log-probability of each of `targets` after its row of `hidden`.

        `rows` ascend, and a row's targets differ. By default each row has one.
        """
        rows = torch.arange(len(targets), device=targets.device) if rows is None else rows
        step = slice_tokens(hidden.device.type, self.vocabulary)
        if self.is_fused:
            return _SlicedLogProbs.apply(hidden, self.weight, self.bias, rows, targets, self, step)
        return torch.cat(
            [
                checkpoint(self._plain_log_probs, hidden[part], *wanted, use_reentrant=False)
                for part, _, *wanted in _slices(hidden, rows, targets, step // PLAIN_MEMORY)
            ]
        )

    def _plain_log_probs(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        return self.logits(hidden).log_softmax(-1)[rows, targets]


def _slices(
    hidden: Tensor, rows: Tensor, targets: Tensor, step: int
) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """Each slice's place in `hidden` and in `targets`, its own rows, and its targets."""
    count = max(1, math.ceil(len(hidden) / step))
    starts = [max(0, len(hidden) - n * step) for n in range(count, -1, -1)]  # the last one is full
    firsts = [0, len(rows)]
    if count > 1:  # the host has to wait for the device here
        firsts = torch.searchsorted(rows, rows.new_tensor(starts)).tolist()
    for n in range(count):
        own = slice(firsts[n], firsts[n + 1])
        # Copies: a view's offset would make a second compiled graph.
        yield slice(starts[n], starts[n + 1]), own, rows[own] - starts[n], targets[own].clone()


def _may_overwrite(logits: Tensor) -> bool:
    """A CPU gains by it. Logits that are overwritten with their log-softmax keep their softmax."""
    return logits.is_cpu and logits.dtype == torch.float32 and not torch.compiler.is_compiling()


def _log_probs(outputs: Tensor, rows: Tensor, targets: Tensor, transform: LogitTransform) -> Tensor:
    if torch.compiler.is_compiling():  # only over a known length is softmax one pass
        torch._dynamo.mark_static(outputs, 1)
    logits = transform.apply(outputs)
    if _may_overwrite(logits):
        return torch.log_softmax(logits, -1, out=logits)[rows, targets]
    return logits[rows, targets].float() - logits.float().logsumexp(-1)[rows]


def _gradient_without_targets(outputs: Tensor, totals: Tensor, transform: LogitTransform) -> Tensor:
    """The gradient of the head's `outputs`, which it uses up, where they are no target's.

    `totals` is each row's summed gradient with respect to its targets' log-probabilities.
    """
    if torch.compiler.is_compiling():
        torch._dynamo.mark_static(outputs, 1)
    logits, slope = transform.apply(outputs), _slope(outputs, transform)
    if _may_overwrite(logits):
        chances = torch.softmax(logits, -1, out=logits)
    else:
        chances = logits.softmax(-1, dtype=torch.float32)
    return chances.mul_(-totals[:, None] * slope).to(outputs.dtype)


def _slope(outputs: Tensor, transform: LogitTransform) -> Tensor | float:
    if not transform.cap:
        return transform.scale
    return transform.scale * (1 - (transform.apply(outputs) / transform.cap).square())


class _SlicedLogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        rows: Tensor,
        targets: Tensor,
        head: HeadLogProbs,
        step: int,
    ) -> Tensor:
        log_probs = hidden.new_empty(len(targets), dtype=torch.float32)
        ctx.slices = list(_slices(hidden, rows, targets, step)) if len(hidden) else []
        for part, own, own_rows, own_targets in ctx.slices:
            ctx.outputs = None  # before the next slice's are made
            ctx.outputs = linear(hidden[part], weight, bias)
            log_probs[own] = head.kernels[0](ctx.outputs, own_rows, own_targets, head.transform)
        ctx.save_for_backward(hidden, weight, bias, log_probs)
        ctx.head, ctx.gradient_sum = head, head.gradient_sum
        return log_probs

    @staticmethod
    def backward(ctx: Any, d_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        (hidden, weight, bias, log_probs), transform = ctx.saved_tensors, ctx.head.transform
        _, trains_weight, trains_bias, *_ = ctx.needs_input_grad
        d_hidden, weight_sum, d_weight = torch.empty_like(hidden), ctx.gradient_sum, None
        if trains_weight and weight_sum is None:  # the first slice fills it
            empty = torch.empty_like if ctx.slices else torch.zeros_like
            weight_sum = d_weight = empty(weight, dtype=torch.float32)
        d_bias = torch.zeros_like(bias, dtype=torch.float32) if trains_bias else None
        for number, (part, own, rows, targets) in enumerate(reversed(ctx.slices)):
            outputs = linear(hidden[part], weight, bias) if number else vars(ctx).pop("outputs")
            totals = log_probs.new_zeros(len(outputs)).index_add_(0, rows, d_log_probs[own])
            # In fp32: for a likely target this is a small difference of large terms.
            d_targets = d_log_probs[own] - totals[rows] * log_probs[own].exp()
            d_targets *= _slope(outputs[rows, targets], transform)
            d_outputs = ctx.head.kernels[1](outputs, totals, transform)
            d_outputs[rows, targets] = d_targets.to(d_outputs.dtype)
            d_hidden[part] = linear(d_outputs, weight.T)
            if trains_weight:
                adds = number > 0 or d_weight is None
                add_weight_gradient(weight_sum, d_outputs, hidden[part], beta=int(adds))
            if d_bias is not None:
                d_bias += d_outputs.sum(0, dtype=torch.float32)
            del outputs, d_outputs  # before the next slice's are made
        return d_hidden, d_weight, d_bias, None, None, None, None
