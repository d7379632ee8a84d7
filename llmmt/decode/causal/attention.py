"""Attention over the paged KV cache, as registered with transformers. A kernel does the reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from llmmt.decode.attention.kv_cache import NO_WINDOW, Kernel, Placement, Reader, store

ATTENTION = "llmmt_paged"

_current: ContextVar[tuple[Placement, Reader, Iterator[Tensor]]] = ContextVar("placement")


@contextmanager
def attending(placement: Placement, kernel: Kernel) -> Iterator[None]:
    """Wraps one forward pass. Its layers must attend once each, in order."""
    earlier = _current.set((placement, kernel(placement), iter(placement.cache.layers)))
    try:
        yield
    finally:
        _current.reset(earlier)


def _store_and_read(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int, cap: float
) -> Tensor:
    placement, read, layers = _current.get()
    layer = next(layers)
    store(layer, placement.pages, keys, values)
    return read(queries.to(layer.dtype), layer, scale, window, cap).to(queries.dtype).contiguous()


# As an operator it is opaque to torch.compile, so all blocks share one compiled graph.
_operator = torch.library.custom_op("llmmt::paged_attention", _store_and_read, mutates_args=())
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
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    attend = _operator if torch.compiler.is_compiling() else _store_and_read
    mixed = attend(query, key, value, scaling, sliding_window or NO_WINDOW, softcap or 0.0)
    return mixed[None], None


AttentionInterface.register(ATTENTION, _attend)
