"""Cross-entropy through the output layer, a slice of tokens at a time.

The logits of a 2,048-token row take half a gigabyte in fp32. Here each slice's gradient is taken
while its logits are at hand, so they are never all held and never computed twice.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from llmmt.models.linear import add_weight_gradient
from llmmt.models.onednn import linear

# Logits a slice: enough to fill a GPU; on a CPU, few enough that their memory is used again.
SLICE_LOGITS = {"cuda": 2**27, "cpu": 2**21}
FEWEST_TOKENS = 512  # every slice costs a pass over the whole head's gradient
PLAIN_MEMORY = 4  # times the fused loss's, for each logit


def slice_tokens(device_type: str, vocabulary: int) -> int:
    return max(FEWEST_TOKENS, SLICE_LOGITS[device_type] // vocabulary)


class LogitTransform(NamedTuple):
    """What a model does to its head's output: Granite and Cohere scale it, and Gemma 2 caps it."""

    scale: float = 1.0
    cap: float | None = None

    def apply(self, logits: Tensor) -> Tensor:
        if self.cap:
            return self.cap * torch.tanh(logits.float() * (self.scale / self.cap))
        return logits if self.scale == 1 else logits.float() * self.scale

    def backward(self, gradient: Tensor, logits: Tensor) -> Tensor:
        """From the gradient of `apply`'s `logits` to that of its input. It uses up both."""
        if self.cap:
            gradient *= logits.div_(self.cap).square_().neg_().add_(1)
        return gradient if self.scale == 1 else gradient.mul_(self.scale)

    def may_overwrite(self, logits: Tensor) -> bool:
        """A CPU gains by a softmax in place, but a cap needs the logits for `backward`."""
        is_eager_cpu = logits.is_cpu and not torch.compiler.is_compiling()
        return is_eager_cpu and logits.dtype == torch.float32 and not self.cap


UNCHANGED = LogitTransform()


def less_targets(chances: Tensor, targets: Tensor, amount: float) -> Tensor:
    """`chances`, which it uses up, less `amount` at each row's target."""
    if torch.compiler.is_compiling():  # a comparison fuses into the softmax; a scatter does not
        is_target = torch.arange(chances.shape[1], device=chances.device) == targets[:, None]
        return chances - amount * is_target
    chances[torch.arange(len(targets), device=targets.device), targets] -= amount
    return chances


def _loss_and_gradient(
    outputs: Tensor, targets: Tensor, smoothing: float, transform: LogitTransform
) -> tuple[Tensor, Tensor]:
    """The summed loss, and its gradient with respect to the head's `outputs`, which it uses up."""
    if torch.compiler.is_compiling():  # only over a known length is softmax one pass
        torch._dynamo.mark_static(outputs, 1)
    logits = transform.apply(outputs)
    if transform.may_overwrite(logits):
        log_probs = torch.log_softmax(logits, -1, out=logits)
    else:
        log_probs = logits.log_softmax(-1, dtype=torch.float32)
    loss = -(1 - smoothing) * log_probs.gather(1, targets[:, None]).sum()
    if smoothing:
        loss -= smoothing * log_probs.mean(-1).sum()
    gradient = log_probs.exp_()
    if smoothing:
        gradient -= smoothing / logits.shape[1]
    gradient = less_targets(gradient, targets, 1 - smoothing)
    return loss, transform.backward(gradient, logits).to(outputs.dtype)


class HeadLoss(nn.Module):
    """A module that shares the head's parameters, so that ZeRO-3 gathers them for it."""

    def __init__(
        self, head: Any, smoothing: float = 0.0, transform: LogitTransform = UNCHANGED
    ) -> None:
        """`head` has a `weight` and a `bias`. If it is more than a linear layer, it is called."""
        super().__init__()
        self.smoothing, self.transform = smoothing, transform
        is_adapted = isinstance(head, nn.Module) and type(head) is not nn.Linear
        self.adapted_head = head if is_adapted else None
        if not is_adapted:
            self.weight, self.bias = head.weight, head.bias
        self.vocabulary = len(head.weight)
        self.is_fused = self.adapted_head is None
        """Otherwise autograd differentiates each slice, and its logits are computed twice."""
        self.gradient_sum: Tensor | None = None
        """If set, the fused loss adds the weight's gradient to this, as `FastLinear` does."""
        self.compile_kernel(False)

    def compile_kernel(self, wanted: bool) -> None:
        plain = _loss_and_gradient
        self.kernel = torch.compile(plain, dynamic=True) if wanted else plain

    def forward(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The loss summed over tokens. It is smoothed only in training."""
        smoothing = self.smoothing if self.training else 0.0
        step = slice_tokens(hidden.device.type, self.vocabulary)
        if self.is_fused:
            learning = torch.is_grad_enabled()
            return _FusedLoss.apply(
                hidden, self.weight, self.bias, targets, self, smoothing, step, learning
            )
        step = math.ceil(step / PLAIN_MEMORY)
        slices = zip(hidden.split(step), targets.split(step), strict=True)
        losses = [checkpoint(self._plain, *x, smoothing, use_reentrant=False) for x in slices]
        return torch.stack(losses).sum()

    def logits(self, hidden: Tensor) -> Tensor:
        """By plain autograd, in fp32."""
        if self.adapted_head is None:
            outputs = nn.functional.linear(hidden, self.weight, self.bias)
        else:
            outputs = self.adapted_head(hidden)
        return self.transform.apply(outputs).float()

    def _plain(self, hidden: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return nn.functional.cross_entropy(
            self.logits(hidden), targets, reduction="sum", label_smoothing=smoothing
        )


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        head: HeadLoss,
        smoothing: float,
        step: int,
        learning: bool,
    ) -> Tensor:
        d_hidden, d_weight, d_bias = (
            torch.empty_like(x, dtype=torch.float32)
            if learning and x is not None and need
            else None
            for x, need in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        )
        if d_weight is not None and not len(hidden):  # otherwise the first slice fills it
            d_weight.zero_()
        if d_bias is not None:
            d_bias.zero_()
        total = hidden.new_zeros((), dtype=torch.float32)
        for first in range(0, len(hidden), step):
            part = slice(first, first + step)
            wanted = targets[part].clone()  # a view's offset would make a second compiled graph
            loss, d_logits = head.kernel(
                linear(hidden[part], weight, bias), wanted, smoothing, head.transform
            )
            total += loss
            if d_hidden is not None:
                d_hidden[part] = linear(d_logits, weight.T)
            if d_weight is not None:
                add_weight_gradient(d_weight, d_logits, hidden[part], beta=int(first > 0))
            if d_bias is not None:
                d_bias += d_logits.sum(0, dtype=torch.float32)
            del d_logits  # before the next slice's logits are made
        ctx.gradients, ctx.gradient_sum = (d_hidden, d_weight, d_bias), head.gradient_sum
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        d_hidden, d_weight, d_bias = ctx.gradients
        del ctx.gradients
        if ctx.gradient_sum is not None:
            ctx.gradient_sum.addcmul_(d_weight, scale)
            d_weight = None
        scaled = (g if g is None else g.mul_(scale) for g in (d_hidden, d_weight, d_bias))
        return (*scaled, None, None, None, None, None)
