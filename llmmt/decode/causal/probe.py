"""Runs one token through a model, to see what its layers ask of the attention function.

The config cannot say: it may hold keys that the model ignores, and a new release of transformers
may pass an argument that the engine's attention does not implement.
"""

from typing import Any

import torch
from transformers import AttentionInterface

from llmmt.decode.causal.kv_cache import CacheShape

PROBE = "llmmt_probe"
_IMPLEMENTED = {"scaling"}
_NOT_FOR_ATTENTION = {"position_ids", "cache_position", "use_cache", "output_hidden_states"}
_NEUTRAL = {"dropout": 0, "is_causal": True, "output_attentions": False}


class UnsupportedAttention(Exception):
    """A model's attention does something that the engine's does not."""


def probe_attention(model: Any) -> CacheShape:
    """The shape of the KV cache. The model's attention must be set to `PROBE`."""
    calls: list[tuple[int, ...]] = []
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    model(input_ids=token, position_ids=token, use_cache=False, calls=calls)
    layers, shapes = [call[0] for call in calls], {call[1:] for call in calls}
    if layers != list(range(len(calls))) or len(shapes) != 1:
        raise UnsupportedAttention("the model's layers differ in their attention")
    heads, query_heads, head_size = shapes.pop()
    return CacheShape(len(calls), heads, query_heads // heads, head_size, model.dtype)


def _record(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    *,
    calls: list[tuple[int, ...]],
    **arguments: Any,
) -> tuple[torch.Tensor, None]:
    given = {"is_causal": module.is_causal, "attention_mask": attention_mask} | arguments
    for name, argument in given.items():
        if argument is None or name in _IMPLEMENTED | _NOT_FOR_ATTENTION:
            continue
        if name not in _NEUTRAL or argument != _NEUTRAL[name]:
            raise UnsupportedAttention(f"the engine does not implement this model's {name}")
    calls.append((module.layer_idx, key.shape[1], query.shape[1], key.shape[-1]))
    return torch.zeros_like(query).transpose(1, 2), None


AttentionInterface.register(PROBE, _record)
