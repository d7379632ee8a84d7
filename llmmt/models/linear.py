"""A linear layer that adds its weight gradient into an fp32 sum, and can compute in FP8."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from llmmt.models import onednn
from llmmt.models.fast import blocks_of

VALUES, GRADIENTS = torch.float8_e4m3fn, torch.float8_e5m2
_LARGE = 2**23  # on a CPU, a temporary with this many entries costs more than oneDNN gains


class Fp8Scales(NamedTuple):
    scales: Tensor
    """Of the input, and of the output's gradient."""
    input_inverse: Tensor
    gradient_inverse: Tensor


class Fp8Weight(NamedTuple):
    """cuBLAS wants the summed dimension contiguous, and forward and backward sum over others."""

    values: Tensor
    transposed: Tensor
    inverse_scale: Tensor


class FastLinear(nn.Linear):
    """Takes an `nn.Linear`'s place and parameters. Without gradients it is that layer exactly."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.train(layer.training)
        # Plain attributes, so that neither checkpoints nor DeepSpeed see them.
        self.gradient_sum: Tensor | None = None
        """If set, the weight's gradient is added to this, and `weight.grad` gets none."""
        self.fp8_scales: Fp8Scales | None = None
        """If set, products run in FP8."""
        self.fp8_weight: Fp8Weight | None = None
        """The weight, if it has been cast ahead."""

    def forward(self, input: Tensor) -> Tensor:
        is_plain = self.fp8_scales is None and self.gradient_sum is None
        if is_plain or not torch.is_grad_enabled():
            return nn.functional.linear(input, self.weight, self.bias)
        flat = input.reshape(-1, self.in_features)
        if self.fp8_scales is None:
            output = _SummingProduct.apply(flat, self.weight, self.bias, self.gradient_sum)
        else:
            known = (*self.fp8_scales, *(self.fp8_weight or (None, None, None)))
            output = _Fp8Product.apply(flat, self.weight, self.gradient_sum, *known)
            output = output if self.bias is None else output + self.bias
        return output.view(*input.shape[:-1], self.out_features)


def install_fast_layers(model: nn.Module) -> list[FastLinear]:
    """Replace the blocks' plain linear layers, but not adapters or layers that blocks share."""
    places = [
        (parent, name, layer)
        for block in blocks_of(model)
        for path, parent in block.named_modules()
        for name, layer in parent.named_children()
        if type(layer) is nn.Linear and "lora_" not in path
    ]
    uses = Counter(layer.weight for *_, layer in places)
    for parent, name, layer in places:
        if uses[layer.weight] == 1:
            setattr(parent, name, FastLinear(layer))
    return [module for module in model.modules() if isinstance(module, FastLinear)]


def add_weight_gradient(total: Tensor, d_outputs: Tensor, inputs: Tensor, beta: int = 1) -> None:
    """`total = beta * total + d_outputs.T @ inputs`, for an fp32 `total` and a beta of 0 or 1.

    On a GPU that is one kernel, and the product is never rounded to bf16 or written to memory.
    """
    if total.is_cuda or (inputs.dtype == total.dtype and total.numel() >= _LARGE):
        wider: dict[str, Any] = {} if inputs.dtype == total.dtype else {"out_dtype": total.dtype}
        torch.addmm(total, d_outputs.T, inputs, beta=beta, out=total, **wider)
    else:
        (total.add_ if beta else total.copy_)(onednn.weight_gradient(d_outputs, inputs))


# An operator of its own, because Inductor would split the product from the addition again.
@torch.library.custom_op("llmmt::accumulate", mutates_args=("total",))
def _accumulate(total: Tensor, d_outputs: Tensor, inputs: Tensor) -> None:
    add_weight_gradient(total, d_outputs, inputs)


class _SummingProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, total: Tensor
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.total, ctx.has_bias = total, bias is not None
        return nn.functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        _accumulate(ctx.total, d_outputs, inputs)
        return d_outputs @ weight, None, d_outputs.sum(0) if ctx.has_bias else None, None


def cast_weight(weight: Tensor) -> Fp8Weight:
    weight = weight.detach()
    scale = torch.finfo(VALUES).max / _peak(weight).clamp(min=1e-12)
    values = _cast(weight, scale, VALUES)
    return Fp8Weight(values, values.T.contiguous(), 1 / scale)


class _Fp8Product(torch.autograd.Function):
    """The gradient that it gives `scales` is the largest input and the largest output gradient.

    So they are measured without a side effect, which neither compiling nor recomputing allows.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        total: Tensor | None,
        scales: Tensor,
        input_inverse: Tensor,
        gradient_inverse: Tensor,
        values: Tensor | None,
        transposed: Tensor | None,
        inverse: Tensor | None,
    ) -> Tensor:
        rounded = _cast(inputs, scales[0], VALUES)
        ctx.total, ctx.trains_weight = total, weight.requires_grad
        kept = None if not ctx.trains_weight else rounded if total is None else inputs
        inverses = (input_inverse, gradient_inverse, inverse)
        ctx.save_for_backward(kept, weight, scales, transposed, _peak(inputs), *inverses)
        if values is None or inverse is None:
            values, _, inverse = cast_weight(weight)
        return torch._scaled_mm(
            rounded, values.T, input_inverse, inverse, out_dtype=inputs.dtype, use_fast_accum=True
        )

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, scales, transposed, input_peak, *inverses = ctx.saved_tensors
        input_inverse, gradient_inverse, inverse = inverses
        if transposed is None:
            _, transposed, inverse = cast_weight(weight)
        rounded, dtype = _cast(d_outputs, scales[1], GRADIENTS).contiguous(), d_outputs.dtype
        d_inputs = torch._scaled_mm(
            rounded, transposed.T, gradient_inverse, inverse, out_dtype=dtype
        )
        d_weight = None
        if ctx.total is not None:
            _accumulate(ctx.total, d_outputs, inputs)
        elif ctx.trains_weight:
            left, right = rounded.T.contiguous(), inputs.T.contiguous().T
            d_weight = torch._scaled_mm(
                left, right, gradient_inverse, input_inverse, out_dtype=dtype
            )
        peaks = torch.stack([input_peak, _peak(d_outputs)])
        return d_inputs, d_weight, None, peaks, None, None, None, None, None


def _peak(matrix: Tensor) -> Tensor:
    """Row by row first, which the compiler can fuse into the kernel that makes the rows."""
    return matrix.abs().amax(1).amax().float()


def _cast(matrix: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return (matrix.float() * scale).clamp(-largest, largest).to(dtype)
