"""Faster fp32 matrix products on a CPU, with the model left as it is.

With AVX-512 they run on the oneDNN kernel that torch.compile picks: on AMD cores, twice as fast as
MKL's. Without it, MKL's is faster.
The operator is private to torch, so it is tried once, and left alone if it is missing or changed.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from llmmt.models.comparison import agrees

# Below either size the kernel's set-up costs more than it saves.
_WEIGHTS_WORTH_IT = 2**17
_PRODUCTS_WORTH_IT = 2**23
_TOKENS_WORTH_TRANSPOSING = 3000


def _is_usable(values: Tensor) -> bool:
    plain = values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return values.is_cpu and plain and torch.backends.mkldnn.is_available() and _pays() and _works()


def _pays() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def _kernel(inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    fused = "gelu" if gelu else "none"
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, fused, [], "none")


@cache
def _works() -> bool:
    values = torch.arange(48, dtype=torch.float32, device="cpu").cos()
    inputs, weight, bias = values[:12].view(3, 4), values[12:32].view(4, 5).T, values[32:37]
    expected = functional.gelu(inputs @ weight.T + bias), inputs @ weight.T
    try:
        found = _kernel(inputs, weight, bias, gelu=True), _kernel(inputs, weight, None, gelu=False)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return all(map(agrees, found, expected))


def linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False
) -> Tensor:
    """`functional.linear` on any device, for where no gradient is needed."""
    if _is_usable(inputs):
        return _kernel(inputs, weight, bias, gelu)
    outputs = functional.linear(inputs, weight, bias)
    return functional.gelu(outputs) if gelu else outputs


def weight_gradient(d_outputs: Tensor, inputs: Tensor) -> Tensor:
    """`d_outputs.T @ inputs`. oneDNN copies its first operand, so that is the smaller one."""
    if _is_usable(inputs) and inputs.numel() < d_outputs.numel():
        return linear(inputs.T, d_outputs.T).T
    return linear(d_outputs.T, inputs.T)


def transpose_weights_for(model: torch.nn.Module, tokens: int) -> None:
    """Store the linear layers' weights by input, if decoding so many tokens repays the copy.

    MKL multiplies those a tenth faster. Their shapes and values stay.
    """
    for layer in model.modules() if tokens >= _TOKENS_WORTH_TRANSPOSING else ():
        if type(layer) is torch.nn.Linear:
            weight = layer.weight
            if weight.is_cpu and weight.dtype == torch.float32 and not _is_usable(weight):
                weight.data = weight.data.T.contiguous().T


def fast_linear_layers(model: torch.nn.Module) -> AbstractContextManager[Any]:
    return _OneDnn() if _is_usable(next(model.parameters())) else nullcontext()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), flat = ctx.saved_tensors, d_outputs.reshape(-1, d_outputs.shape[-1])
        of_inputs, of_weight, of_bias = ctx.needs_input_grad
        return (
            linear(d_outputs, weight.T) if of_inputs else None,
            weight_gradient(flat, inputs.reshape(len(flat), -1)) if of_weight else None,
            flat.sum(0) if of_bias else None,
        )


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and len(args) == 3:
            inputs, weight, _ = args
            products = inputs.numel() * len(weight)
            if products and (weight.numel() >= _WEIGHTS_WORTH_IT or products >= _PRODUCTS_WORTH_IT):
                return _Linear.apply(*args) if torch.is_grad_enabled() else linear(*args)
        return func(*args, **kwargs or {})
