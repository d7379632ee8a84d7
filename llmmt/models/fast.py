"""Activation checkpointing and compilation of a model's blocks.

Both change how the blocks of one model object run, never what is saved.
"""

import logging
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

_MOST_GRAPHS = 32
_aten = torch.ops.aten
_COSTLY_OPERATIONS = [
    operation.default
    for operation in (
        _aten.mm,
        _aten.addmm,
        _aten.bmm,
        _aten._scaled_mm,
        _aten._grouped_mm,
        _aten._flash_attention_forward,
        _aten._scaled_dot_product_flash_attention,
        _aten._scaled_dot_product_flash_attention_for_cpu,
        _aten._scaled_dot_product_efficient_attention,
        _aten._scaled_dot_product_cudnn_attention,
    )
]
_keep_costly_results = partial(create_selective_checkpoint_contexts, _COSTLY_OPERATIONS)


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """The transformer blocks, without those of a vision or audio tower."""
    whole = next((m for m in model.modules() if isinstance(m, PreTrainedModel)), None)
    if whole is not None and getattr(whole.config, "text_config", None) is not None:
        model = whole.get_decoder()
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def recompute_blocks(model: nn.Module, count: int, selective: bool = False) -> None:
    """Checkpoint the first `count` blocks whole, and the others selectively or not at all.

    This undoes `compile_blocks`. transformers' own switch has no selective form, and up to 5.17
    it works outside the compiled graph, where it repeats each block's last product for nothing.
    """
    for number, block in enumerate(blocks_of(model)):
        vars(block).pop("forward", None)
        if number < count or selective:
            block.forward = MethodType(_keep_input if number < count else _keep_products, block)


def _keep_input(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(block).forward, block, **kwargs)
    if not torch.is_grad_enabled():
        return forward(*args)
    return checkpoint(forward, *args, use_reentrant=False)


def _keep_products(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Norms, activation functions and dropout take half of the memory, and little of the time."""
    forward = partial(type(block).forward, block, **kwargs)
    if not torch.is_grad_enabled():
        return forward(*args)
    return checkpoint(forward, *args, use_reentrant=False, context_fn=_keep_costly_results)


def compile_blocks(model: nn.Module, varying_shapes: bool) -> None:
    """Blocks share one compiled graph, so this takes seconds where a whole model takes minutes."""
    # An encoder's and a decoder's blocks share a limit on graphs, and need more than its 8.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_GRAPHS)
    # Otherwise recomputed dropout gets a generator of its own, which no later seed reaches.
    torch._functorch.config.graphsafe_rng_functionalization = False
    # It warns that selective checkpointing may go wrong, which the job's trial checks.
    logging.getLogger("torch._higher_order_ops.wrap").setLevel(logging.ERROR)
    for block in blocks_of(model):
        # Before torch 2.13, Inductor cannot recompute its own fused dropout if shapes vary.
        is_recomputed = "forward" in vars(block)
        unfused = is_recomputed and varying_shapes and torch.__version__ < "2.13"
        options: dict[str, Any] = {"fallback_random": unfused}
        block.forward = torch.compile(block.forward, dynamic=varying_shapes, options=options)
