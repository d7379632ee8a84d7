"""Runs one token through a model, to see what its layers ask of the attention function.

The config cannot say: it may hold keys that the model ignores, and a new release of transformers
may pass an argument that the engine's attention does not implement.
"""

import warnings
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface

from llmmt.decode.attention.kv_cache import CacheShape

PROBE = "llmmt_probe"
_IMPLEMENTED = {"scaling", "sliding_window", "softcap"}
_NOT_FOR_ATTENTION = {
    *("position_ids", "cache_position", "use_cache", "output_hidden_states"),
    "output_router_logits",
}
_NEUTRAL = {"dropout": 0, "is_causal": True, "output_attentions": False}


class UnsupportedAttention(Exception):
    """A model's attention does something that the engine's does not."""


class _Call(NamedTuple):
    layer: int
    heads: int
    head_size: int
    window: int | None


def probe_attention(model: Any) -> CacheShape:
    """The shape of the KV cache. The model's attention must be set to `PROBE`."""
    calls = _calls(model)
    shapes = {(call.heads, call.head_size) for call in calls}
    if [call.layer for call in calls] != list(range(len(calls))) or len(shapes) != 1:
        raise UnsupportedAttention("the model's layers differ in their attention")
    # Some models apply a window only through their mask, and the engine is given none.
    window = getattr(model.config, "sliding_window", None) or None
    kinds = getattr(model.config, "layer_types", None) or ["sliding_attention"] * len(calls)
    if [call.window for call in calls] != [window if "sliding" in x else None for x in kinds]:
        raise UnsupportedAttention("its layers do not pass on the config's sliding_window")
    return CacheShape(len(calls), *shapes.pop(), model.dtype)


def waits_for_device(model: Any) -> bool:
    """Whether its forward pass reads values on the host, which a CUDA graph cannot replay.

    Dynamic rotary frequencies do, and so do experts on a card with no grouped matrix product.
    """
    earlier = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            _calls(model)
        finally:
            torch.cuda.set_sync_debug_mode(earlier)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def _calls(model: Any) -> list[_Call]:
    calls: list[_Call] = []
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    model(input_ids=token, position_ids=token, use_cache=False, calls=calls)
    return calls


def _record(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    *,
    calls: list[_Call],
    **arguments: Any,
) -> tuple[torch.Tensor, None]:
    given = {"is_causal": module.is_causal, "attention_mask": attention_mask} | arguments
    for name, argument in given.items():
        if argument is None or name in _IMPLEMENTED | _NOT_FOR_ATTENTION:
            continue
        if name not in _NEUTRAL or argument != _NEUTRAL[name]:
            raise UnsupportedAttention(f"the engine does not implement this model's {name}")
    window = arguments.get("sliding_window") or None
    calls.append(_Call(module.layer_idx, key.shape[1], key.shape[-1], window))
    return torch.zeros_like(query).transpose(1, 2), None


AttentionInterface.register(PROBE, _record)
