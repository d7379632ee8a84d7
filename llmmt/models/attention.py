"""Which attention kernels to use, and the attention functions that training registers."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import (
    repeat_kv,
    sdpa_attention_forward,
    use_gqa_in_sdpa,
)
from transformers.masking_utils import sdpa_mask

ANY_SHAPE_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which plans anew for every shape."""

MASKED = "llmmt_masked"
"""SDPA, with the masks that transformers builds."""
UNMASKED = "llmmt_unmasked"
"""SDPA, for which transformers builds no mask. Building one makes the host wait for the device."""
VARIABLE_LENGTH = "llmmt_varlen"
"""Flash attention within each packed example, so that no work is masked away."""


def attention_kernels(cudnn_first: bool) -> AbstractContextManager[None]:
    first = [SDPBackend.CUDNN_ATTENTION] if cudnn_first else []
    return sdpa_kernel(first + ANY_SHAPE_KERNELS, set_priority=True)


def _sdpa(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    # In fp32, torch 2.11 has only the math kernel for grouped queries, with quadratic memory.
    groups = query.shape[1] // key.shape[1]
    is_fp32 = query.is_cuda and query.dtype == torch.float32
    if is_fp32 and groups > 1 and use_gqa_in_sdpa(attention_mask, key, value):
        key, value = repeat_kv(key, groups), repeat_kv(value, groups)
    return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)


def _variable_length(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    cu_seq_lens_q: Tensor,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """`cu_seq_lens_q` holds where each example starts in the flattened rows, and then their end."""
    rows, heads, width, _size = query.shape
    query, key, value = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
    output = flash_attention(query, key, value, cu_seq_lens_q, width, dropout, scaling)
    return output.view(rows, width, heads, -1), None


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bounds: Tensor,
    longest: int,
    dropout: float,
    scale: float | None,
) -> Tensor:
    """The causal kernel under torch's `varlen_attn`, which itself takes no dropout."""
    return torch.ops.aten._flash_attention_forward(
        query, key, value, bounds, bounds, longest, longest, dropout, True, False, scale=scale
    )[0]


AttentionInterface.register(MASKED, _sdpa)
AttentionMaskInterface.register(MASKED, sdpa_mask)
AttentionInterface.register(UNMASKED, _sdpa)
AttentionInterface.register(VARIABLE_LENGTH, _variable_length)
