"""The attention kernel that runs anywhere: it gathers and pads the pages, and calls SDPA."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from llmmt.decode.attention.kv_cache import SPARE_PAGE, Placement, Reader

# The keys and values of one chunk of sequences. A CPU's should stay in its last-level cache.
_CHUNK_BYTES = {"cpu": 2**22, "cuda": 2**29}


class _Chunk(NamedTuple):
    tokens: Tensor
    """(sequence, query), padded with each sequence's last token."""
    pages: Tensor
    distances: Tensor
    """(sequence, query, entry): how far back each entry lies. Negative if it is not visible."""


def gathering_kernel(placement: Placement) -> Reader:
    """A `Kernel`. Sequences of like length are taken together."""
    chunks = [_chunk(placement, *group) for group in _alike_sequences(placement)]

    def new_mask(distances: Tensor, window: int, group: int, dtype: torch.dtype) -> Tensor:
        bias = torch.zeros((), dtype=dtype, device=distances.device)
        if placement.bias is not None:
            bias = placement.bias[:, distances.clamp(min=0)].transpose(0, 1).to(dtype)
        is_visible = (distances >= 0) & (distances < window)
        return bias.where(is_visible.repeat_interleave(group, dim=1)[:, None], -math.inf)

    @cache
    def masks(window: int, group: int, dtype: torch.dtype) -> list[Tensor]:
        return [new_mask(chunk.distances, window, group, dtype) for chunk in chunks]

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
    """Groups of sequences, each with its longest's length. None is over a quarter padding."""
    lengths, layer = placement.lengths.tolist(), placement.cache.layers[0]
    order = sorted((n for n, length in enumerate(lengths) if length), key=lambda n: -lengths[n])
    entries = _CHUNK_BYTES[layer.device.type] // layer[0].nbytes
    while order:
        longest = lengths[order[0]]
        alike = sum(4 * lengths[n] > 3 * longest for n in order[: max(1, entries // longest)])
        yield order[:alike], longest
        order = order[alike:]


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
    asking, stored = placement.positions[tokens].int(), placement.cache.positions[pages].int()
    return _Chunk(
        tokens, pages, (asking[..., None] - stored[:, None]).masked_fill_(~is_visible, -1)
    )
