"""The paged KV cache. A page holds one token, so sharing a prompt or an ancestor copies nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

SPARE_PAGE = 0
"""Where the rows that pad a batch write. It is never handed out."""
NO_WINDOW = 2**30


class CacheShape(NamedTuple):
    layers: int
    heads: int
    """Key and value heads."""
    head_size: int
    dtype: torch.dtype

    @property
    def token_bytes(self) -> int:
        return 2 * self.layers * self.heads * self.head_size * self.dtype.itemsize


class KVCache:
    """Each layer is one tensor: (page, key or value, head, head size)."""

    def __init__(self, shape: CacheShape, pages: int, device: torch.device) -> None:
        size = (1 + pages, 2, shape.heads, shape.head_size)
        self.layers = [
            torch.empty(size, dtype=shape.dtype, device=device) for _ in range(shape.layers)
        ]
        for layer in self.layers:
            layer[SPARE_PAGE].zero_()
        self.positions = torch.zeros(1 + pages, dtype=torch.long, device=device)
        """The position of each page's token in its text."""
        self.free = list(range(pages, SPARE_PAGE, -1))
        """A stack: reusing the latest pages leaves most of a CPU's cache untouched, so unmapped."""

    def take(self, count: int) -> list[int]:
        start = len(self.free) - count
        assert start >= 0
        pages = self.free[start:][::-1]
        del self.free[start:]
        return pages

    def release(self, pages: list[int]) -> None:
        self.free += reversed(pages)


def store(layer: Tensor, pages: Tensor, keys: Tensor, values: Tensor) -> None:
    layer[:, 0].index_copy_(0, pages, keys.to(layer.dtype))
    layer[:, 1].index_copy_(0, pages, values.to(layer.dtype))


@dataclass
class Placement:
    """The tokens of one forward pass, which the model sees as one unpadded row, and their pages.

    They belong to several sequences. A token attends to those of its sequence's pages whose
    positions are not after its own.
    """

    cache: KVCache
    pages: Tensor
    """For each token, where its key and value go."""
    positions: Tensor
    starts: Tensor
    """Each sequence's first token, and then the number of tokens."""
    most_tokens: int
    """Of any one sequence."""
    table: Tensor
    """(sequence, entry): each sequence's pages, the new ones included."""
    lengths: Tensor
    """How many entries each sequence has. With none, its tokens attend to nothing."""
    ancestry: Tensor | None = None
    """(token, entry): in beam search, which entries lie on each beam's own path."""
    is_step: bool = False
    """Whether a sequence's tokens stand side by side at one position, as in a decode step."""
    bias: Tensor | None = None
    """(head, distance): what T5 adds to a score. Each of its heads has keys of its own."""


Reader = Callable[[Tensor, Tensor, float, int, float], Tensor]
"""From queries (token, head, size), a layer's cache, the scale, the window and the soft cap (or 0),
the attention's output in the queries' shape."""
Kernel = Callable[[Placement], Reader]
"""Prepares the attention of one forward pass."""
