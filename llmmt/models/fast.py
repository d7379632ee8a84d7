"""The fast path. It changes how blocks run, never what is saved."""

import warnings

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from llmmt.models.head_loss import HeadLoss
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say

_MOST_GRAPHS = 32


def blocks_of(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def recompute_blocks(model: PreTrainedModel, count: int) -> None:
    """Drop the activations of the first `count` blocks, and compute them again going backward."""
    if count:
        # Its newer name is not in transformers 5.17.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            model.gradient_checkpointing_enable({"use_reentrant": False})
        for block in blocks_of(model)[count:]:
            block.gradient_checkpointing = False  # type: ignore[assignment]


def compile_blocks(objective: nn.Module, varying_shapes: bool) -> None:
    """Blocks share one compiled graph, so this takes seconds where a whole model takes minutes."""
    # The graphs of a recipe's earlier stages count towards a limit, past which blocks run eagerly.
    torch.compiler.reset()
    # An encoder's and a decoder's blocks share that limit, and together need more than its 8.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_GRAPHS)
    for block in blocks_of(objective):
        block.compile(dynamic=varying_shapes)
    for module in objective.modules():
        if isinstance(module, HeadLoss):
            module.kernel = torch.compile(module.kernel, dynamic=True)


def use_fp8(model: nn.Module, device: torch.device) -> None:
    """Run the blocks' matrix products in FP8. Weights, the head and attention stay as they are."""
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError:
        raise LlmmtError("--fp8 needs torchao: pip install torchao") from None
    if device.type == "cpu":
        say("FP8 is emulated on the CPU: the rounding is the same, and it is slower")

    def fits(layer: nn.Module, _name: str) -> bool:
        return type(layer) is nn.Linear and not any(size % 16 for size in layer.weight.shape)

    config = Float8LinearConfig(emulate=device.type == "cpu")
    for block in blocks_of(model):
        convert_to_float8_training(block, module_filter_fn=fits, config=config)
