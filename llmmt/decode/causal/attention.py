"""Attention over the paged KV cache, as registered with transformers, and its portable form."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from llmmt.decode.causal.kv_cache import SPARE_PAGE, Placement

ATTENTION = "llmmt_paged"
_NO_WINDOW = 2**30
# The keys and values of one chunk of sequences. A CPU's should stay in its last-level cache.
_CHUNK_BYTES = {"cpu": 2**22, "cuda": 2**29}

Reader = Callable[[Tensor, Tensor, float, int, float], Tensor]
"""From queries (token, head, size), a layer's cache, the scale, the window and the soft cap (or 0),
the attention's output in the queries' shape."""
Kernel = Callable[[Placement], Reader]
"""Prepares the attention of one forward pass."""

_current: ContextVar[tuple[Placement, Reader, Iterator[Tensor]]] = ContextVar("placement")


@contextmanager
def attending(placement: Placement, kernel: Kernel) -> Iterator[None]:
    """Wraps one forward pass. Its layers must attend once each, in order."""
    placement.cache.positions[placement.pages] = placement.positions
    earlier = _current.set((placement, kernel(placement), iter(placement.cache.layers)))
    try:
        yield
    finally:
        _current.reset(earlier)


def store_and_read(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int, cap: float
) -> Tensor:
    placement, read, layers = _current.get()
    layer = next(layers)
    layer[:, 0].index_copy_(0, placement.pages, keys.to(layer.dtype))
    layer[:, 1].index_copy_(0, placement.pages, values.to(layer.dtype))
    return read(queries.to(layer.dtype), layer, scale, window, cap).to(queries.dtype).contiguous()


# As an operator it is opaque to torch.compile, so all blocks share one compiled graph.
_operator = torch.library.custom_op("llmmt::paged_attention", store_and_read, mutates_args=())
_operator.register_fake(lambda queries, *unused: queries.new_empty(queries.shape))


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **checked: Any,
) -> tuple[Tensor, None]:
    """`probe.py` has made sure that the other arguments change nothing."""
    by_token = (x[0].transpose(0, 1) for x in (query, key, value))
    mixed = _operator(*by_token, scaling, sliding_window or _NO_WINDOW, softcap or 0.0)
    return mixed[None], None


AttentionInterface.register(ATTENTION, _attend)


class _Chunk(NamedTuple):
    tokens: Tensor
    """(sequence, query), padded with each sequence's last token."""
    pages: Tensor
    distances: Tensor
    """(sequence, query, entry): how far back each entry lies. Negative if it is not visible."""


def portable_kernel(placement: Placement) -> Reader:
    """A `Kernel` in plain torch: it gathers the pages of sequences of like length, for SDPA."""
    chunks = [_chunk(placement, *group) for group in _alike_sequences(placement)]

    @cache
    def masks(window: int, group: int, dtype: torch.dtype) -> list[Tensor]:
        hidden = ((c.distances < 0) | (c.distances >= window) for c in chunks)
        by_query = (x.repeat_interleave(group, dim=1)[:, None] for x in hidden)
        return [torch.zeros_like(x, dtype=dtype).masked_fill_(x, -math.inf) for x in by_query]

    def read(queries: Tensor, layer: Tensor, scale: float, window: int, cap: float) -> Tensor:
        heads, mixed = layer.shape[2], queries.new_zeros(queries.shape)
        group = queries.shape[1] // heads
        for (tokens, pages, _), mask in zip(chunks, masks(window, group, layer.dtype), strict=True):
            gathered = layer.index_select(0, pages.flatten()).unflatten(0, pages.shape)
            keys, values = gathered.permute(2, 0, 3, 1, 4)
            # The heads of a group become extra queries, so that no key is repeated.
            own = queries[tokens].unflatten(2, (heads, group)).transpose(1, 2).flatten(2, 3)
            if cap:
                scores = cap * torch.tanh(own @ keys.mT * (scale / cap)) + mask
                found = scores.softmax(-1, dtype=torch.float32).to(values.dtype) @ values
            else:
                found = scaled_dot_product_attention(own, keys, values, mask, scale=scale)
            mixed[tokens] = found.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        return mixed

    return read


def _alike_sequences(placement: Placement) -> Iterator[tuple[list[int], int]]:
    """Groups of sequences, each with the length of its longest."""
    lengths, layer = placement.lengths.tolist(), placement.cache.layers[0]
    order = sorted((n for n, length in enumerate(lengths) if length), key=lambda n: -lengths[n])
    entries = _CHUNK_BYTES[layer.device.type] // layer[0].nbytes
    while order:
        longest = lengths[order[0]]
        count = max(1, entries // longest)
        yield order[:count], longest
        order = order[count:]


def _chunk(placement: Placement, members: list[int], longest: int) -> _Chunk:
    device = placement.table.device
    sequences = torch.tensor(members, device=device)[:, None]
    first, end = placement.starts[sequences], placement.starts[sequences + 1]
    tokens = torch.minimum(first + torch.arange(int((end - first).max()), device=device), end - 1)
    is_listed = torch.arange(longest, device=device) < placement.lengths[sequences]
    # A mask would not hide a NaN in a page that was never written.
    pages = placement.table[sequences[:, 0], :longest].where(is_listed, SPARE_PAGE)
    is_visible = is_listed[:, None]
    if placement.ancestry is not None:
        is_visible = is_visible & placement.ancestry[tokens, :longest]
    distances = placement.positions[tokens][..., None] - placement.cache.positions[pages][:, None]
    return _Chunk(tokens, pages, distances.where(is_visible, -1))
