"""The CPU's attention kernel for decode steps, which reads the pages where they lie.

The scores are a sparse matrix, with a row for each token and head and a column for each key in the
cache. Nothing is gathered or padded, which makes it over twice as fast as SDPA on a step.
"""

import warnings
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from llmmt.decode.attention.gathered import gathering_kernel
from llmmt.decode.attention.kv_cache import SPARE_PAGE, Placement, Reader

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def cpu_kernel(placement: Placement) -> Reader:
    """A `Kernel`. A prefill has many queries for each key, which dense products serve better."""
    is_fp32 = placement.cache.layers[0].dtype == torch.float32  # sparse products take no other
    return (_sparse_kernel if placement.is_step and is_fp32 else gathering_kernel)(placement)


def _sparse_kernel(placement: Placement) -> Reader:
    longest, tokens = int(placement.lengths.max()), placement.most_tokens
    is_listed = (torch.arange(longest) < placement.lengths[:, None]).repeat_interleave(tokens, 0)
    if placement.ancestry is not None:
        is_listed &= placement.ancestry[:, :longest]
    # Each token's own pages, without those of other beams.
    token, entry = is_listed.nonzero(as_tuple=True)
    own = is_listed.sum(dim=1, keepdim=True)
    is_own = torch.arange(int(own.max())) < own
    pages = torch.full(is_own.shape, SPARE_PAGE)
    pages.masked_scatter_(is_own, placement.table[token // tokens, entry].long())
    pages = pages.sort().values  # as CSR wants its columns
    distances = placement.positions[:, None] - placement.cache.positions[pages]
    size, _, heads, _ = placement.cache.layers[0].shape

    @cache
    def pattern(window: int, query_heads: int) -> tuple[Tensor, Tensor]:
        """The scores that exist, each holding its bias, and the row of each."""
        is_visible = ((pages != SPARE_PAGE) & (distances >= 0) & (distances < window))[:, None]
        head = torch.arange(query_heads) // (query_heads // heads)
        columns = (2 * heads * pages[:, None] + head[:, None]).masked_select(is_visible)
        counts = is_visible.sum(-1).expand(-1, query_heads).flatten()
        starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        shape = (len(counts), size * 2 * heads)
        bias = torch.zeros(len(columns))
        if placement.bias is not None:
            bias = (
                placement.bias[:, distances.clamp(min=0)].transpose(0, 1).masked_select(is_visible)
            )
        matrix = torch.sparse_csr_tensor(starts, columns, bias, shape, check_invariants=False)
        return matrix, torch.repeat_interleave(counts)

    def read(queries: Tensor, layer: Tensor, scale: float, window: int, cap: float) -> Tensor:
        matrix, rows = pattern(window, queries.shape[1])
        starts, vectors = matrix.crow_indices(), layer.flatten(0, 2)
        scores = torch.sparse.sampled_addmm(
            matrix, queries.flatten(0, 1), vectors.T, alpha=scale
        ).values()
        if cap:
            scores = cap * torch.tanh(scores / cap)
        highest = torch.segment_reduce(scores, "max", offsets=starts, unsafe=True)
        weights = (scores - highest.index_select(0, rows)).exp_()
        totals = torch.segment_reduce(weights, "sum", offsets=starts, unsafe=True)
        # A value lies `heads` vectors after its key.
        mixed = embedding_bag(
            matrix.col_indices(),
            vectors[heads:],
            starts[:-1],
            mode="sum",
            per_sample_weights=weights,
        )
        return (mixed / totals.clamp_(min=1)[:, None]).view(queries.shape)

    return read
