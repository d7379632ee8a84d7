"""The KV cache, with one slot for each row of the batch, and the attention that reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "llmmt_slots"


class CacheShape(NamedTuple):
    layers: int
    heads: int
    """Key and value heads."""
    queries_per_head: int
    head_size: int
    dtype: torch.dtype

    @property
    def token_bytes(self) -> int:
        return 2 * self.layers * self.heads * self.head_size * self.dtype.itemsize


class KVCache:
    """Each layer is one tensor: (key or value, slot, head, position, head size)."""

    def __init__(self, shape: CacheShape, slots: int, length: int, device: torch.device) -> None:
        self.shape, self.slots, self.length, self.device = shape, slots, length, device
        self.layers = [self._new_layer() for _ in range(shape.layers)]
        self._cleared = 0

    def _new_layer(self) -> torch.Tensor:
        size = (2, self.slots, self.shape.heads, self.length, self.shape.head_size)
        return torch.empty(size, dtype=self.shape.dtype, device=self.device)

    def zero_up_to(self, width: int) -> None:
        """Zero positions before their first use: a mask does not hide a NaN in fresh memory."""
        if width > self._cleared:
            for layer in self.layers:
                layer[:, :, :, self._cleared : width] = 0
            self._cleared = width

    def copy(self, sources: Sequence[int], targets: Sequence[int], width: int) -> None:
        source, target = torch.tensor([sources, targets], device=self.device)
        for layer in self.layers:
            layer[:, target, :, :width] = layer[:, source, :, :width]

    def widen(self, slots: int, length: int) -> None:
        """Reallocate with more and shorter slots, a layer at a time to keep the peak low."""
        old_slots, self.slots, self.length = self.slots, slots, length
        kept = self._cleared = min(self._cleared, length)
        for index in range(len(self.layers)):
            layer = self._new_layer()
            layer[:, :old_slots, :, :kept] = self.layers[index][:, :, :, :kept]
            layer[:, old_slots:, :, :kept] = 0
            self.layers[index] = layer


@dataclass
class Placement:
    """Where the tokens of one forward pass belong. The model sees them as one unpadded row."""

    cache: KVCache
    slots: slice
    rows: torch.Tensor
    """For each token, its slot, counted from the start of `slots`."""
    positions: torch.Tensor
    mask: torch.Tensor
    """Added to the scores: (slot, 1, query, position). Queries run by head of a group first."""
    columns: torch.Tensor | None = None
    """For each token, its place among its slot's new tokens. None if every slot has just one."""


def attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    placement: Placement,
    scaling: float | None = None,
    **checked: Any,
) -> tuple[torch.Tensor, None]:
    """Store the new keys and values, then attend within each slot.

    `probe.py` has made sure that the other arguments change nothing.
    """
    rows, columns, mask = placement.rows, placement.columns, placement.mask
    keys, values = placement.cache.layers[module.layer_idx][:, placement.slots]
    queries, key, value = (x[0].transpose(0, 1).to(keys.dtype) for x in (query, key, value))
    keys[rows, :, placement.positions] = key
    values[rows, :, placement.positions] = value

    # Grouped-query attention: a group's heads become extra queries, so that no key is repeated.
    slots, heads, _, size = keys.shape
    query_heads = queries.shape[1]
    if columns is not None:
        longest = mask.shape[2] * heads // query_heads
        padded = queries.new_zeros(slots, query_heads, longest, size)
        padded[rows, :, columns] = queries
        queries = padded
    width = mask.shape[-1]
    mixed = scaled_dot_product_attention(
        queries.reshape(slots, heads, -1, size),
        keys[:, :, :width],
        values[:, :, :width],
        mask,
        scale=scaling,
    ).reshape(queries.shape)
    return (mixed if columns is None else mixed[rows, :, columns])[None], None


AttentionInterface.register(ATTENTION, attend)
