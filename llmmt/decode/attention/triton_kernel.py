"""The GPU's attention kernel. It reads each page that a sequence's queries need once, and no other.

A program takes one sequence and one key head. Its queries are a tile of the sequence's tokens (a
prompt's, or its beams) times the heads of that group, so they all share each read.
"""

from functools import partial

import triton
import triton.language as tl
from torch import Tensor

from llmmt.decode.attention.kv_cache import Placement, Reader

_ENTRIES_A_TILE = 32
# With the keys and values, this stays within the 99 KiB of shared memory of an A6000.
_QUERY_TILE_BYTES = 2**14


def triton_kernel(placement: Placement) -> Reader:
    """A `Kernel`."""
    return partial(_read, placement)


def _read(
    placement: Placement, queries: Tensor, layer: Tensor, scale: float, window: int, cap: float
) -> Tensor:
    mixed = queries.new_empty(queries.shape)
    heads, size = layer.shape[2:]
    group, padded_size = queries.shape[1] // heads, max(16, triton.next_power_of_2(size))
    most = group * placement.most_tokens
    tile = (
        16 if most <= 16 else max(16, min(64, _QUERY_TILE_BYTES // padded_size // layer.itemsize))
    )
    table, ancestry, bias = placement.table, placement.ancestry, placement.bias
    assert queries.stride(2) == 1
    _attention[len(table), heads, triton.cdiv(most, tile)](
        queries, layer, mixed, placement.positions, placement.cache.positions, placement.starts,
        table, placement.lengths, ancestry, bias,
        *queries.stride()[:2], table.stride(0), 0 if bias is None else bias.stride(0),
        scale, window, cap,
        HEADS=heads, GROUP=group, SIZE=size, PADDED_SIZE=padded_size, QUERIES=tile,
        ENTRIES=_ENTRIES_A_TILE, HAS_BEAMS=ancestry is not None, HAS_BIAS=bias is not None,
        HAS_CAP=bool(cap),
    )  # fmt: skip
    return mixed


@triton.jit(do_not_specialize=["table_stride", "bias_stride", "window"])
def _attention(
    queries: tl.tensor,
    layer: tl.tensor,
    mixed: tl.tensor,
    token_positions: tl.tensor,
    page_positions: tl.tensor,
    starts: tl.tensor,
    table: tl.tensor,
    lengths: tl.tensor,
    ancestry: tl.tensor,
    bias: tl.tensor,
    token_stride: tl.tensor,
    head_stride: tl.tensor,
    table_stride: tl.tensor,
    bias_stride: tl.tensor,
    scale: tl.tensor,
    window: tl.tensor,
    cap: tl.tensor,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    QUERIES: tl.constexpr,
    ENTRIES: tl.constexpr,
    HAS_BEAMS: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    HAS_CAP: tl.constexpr,
) -> None:
    sequence, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    query = tl.program_id(2) * QUERIES + tl.arange(0, QUERIES)
    token = tl.load(starts + sequence) + query // GROUP
    query_head = (head * GROUP + query % GROUP).to(tl.int64)
    is_query = token < tl.load(starts + sequence + 1)
    position = tl.load(token_positions + token, is_query, -1).to(tl.int32)
    latest = tl.max(position)
    earliest = tl.min(tl.where(is_query, position, latest))
    part = tl.arange(0, PADDED_SIZE)[None, :]
    is_real = is_query[:, None] & (part < SIZE)
    own = tl.load(
        queries + (token * token_stride + query_head * head_stride)[:, None] + part, is_real, 0.0
    )

    # The online softmax of flash attention.
    highest = tl.full([QUERIES], -1e30, tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    output = tl.zeros([QUERIES, PADDED_SIZE], tl.float32)
    length = tl.where(latest < 0, 0, tl.load(lengths + sequence))
    first = 0
    while first < length:
        entry = first + tl.arange(0, ENTRIES)
        page = tl.load(table + sequence * table_stride + entry, entry < length, 0).to(tl.int64)
        at = tl.load(page_positions + page).to(tl.int32)
        is_needed = (entry < length) & (at <= latest) & (at > earliest - window)
        distance = position[:, None] - at[None, :]
        is_visible = is_needed[None, :] & (distance >= 0) & (distance < window)
        if HAS_BEAMS:
            on_path = ancestry + token[:, None] * table_stride + entry[None, :]
            is_visible = tl.load(on_path, is_visible, 0) != 0
            is_needed = tl.max(is_visible.to(tl.int32), axis=0) > 0
        if tl.max(is_needed.to(tl.int32)) > 0:
            address = layer + (page[:, None] * 2 * HEADS + head) * SIZE + part
            is_read = is_needed[:, None] & (part < SIZE)
            keys = tl.load(address, is_read, 0.0)
            values = tl.load(address + HEADS * SIZE, is_read, 0.0)
            scores = tl.dot(own, tl.trans(keys), input_precision="ieee") * scale
            if HAS_BIAS:
                scores += tl.load(bias + head * bias_stride + distance, is_visible, 0.0)
            if HAS_CAP:
                scores = cap * (2 * tl.sigmoid(2 * scores / cap) - 1)  # tanh
            scores = tl.where(is_visible, scores, -float("inf"))
            higher = tl.maximum(highest, tl.max(scores, axis=1))
            weights, decay = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
            total = total * decay + tl.sum(weights, axis=1)
            output = tl.dot(weights.to(values.dtype), values, output * decay[:, None], "ieee")
            highest = higher
        first += ENTRIES

    output /= tl.where(total == 0, 1.0, total)[:, None]
    place = (token * HEADS * GROUP + query_head)[:, None] * SIZE + part
    tl.store(mixed + place, output.to(mixed.dtype.element_ty), is_real)
