"""The engine with its decode steps traced, where a GPU would record them as CUDA graphs.

A trace is as strict: it fixes shapes, addresses and Python's decisions, and refuses to read a
tensor's value.
"""

import math
from functools import cached_property

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.seq2seq.engine import Seq2SeqEngine


def plain_attention(placement, queries, layer, scale, window, cap):
    """What a `Placement` means, token by token, and in fixed shapes."""
    tokens, entries = torch.arange(len(queries)), torch.arange(placement.table.shape[1])
    sequences = (tokens[:, None] >= placement.starts[1:]).sum(1)
    pages = placement.table[sequences].long()
    distances = placement.positions[:, None] - placement.cache.positions[pages]
    visible = (
        (entries < placement.lengths[sequences, None]) & (distances >= 0) & (distances < window)
    )
    if placement.ancestry is not None:
        visible &= placement.ancestry
    stored = layer[pages].where(visible[..., None, None, None], 0).float()
    keys, values = stored.repeat_interleave(queries.shape[1] // layer.shape[2], dim=3).unbind(2)
    scores = torch.einsum("thd,tehd->the", queries.float(), keys) * scale
    if placement.bias is not None:
        scores = scores + placement.bias[:, distances.where(visible, 0)].transpose(0, 1)
    scores = cap * torch.tanh(scores / cap) if cap else scores
    weights = scores.where(visible[:, None], -math.inf).softmax(-1).nan_to_num()
    return torch.einsum("the,tehd->thd", weights, values)


class Traced:
    """Mixed into an engine."""

    @cached_property
    def replays(self):
        return []

    def kernel(self):
        return lambda placement: lambda *arguments: plain_attention(placement, *arguments)

    def recorder(self):
        def record(step):
            graph = make_fx(lambda: step())()
            return lambda: self.replays.append(step.args) or graph()

        return record


class TracedEngine(Traced, CausalEngine):
    pass


class TracedSeq2SeqEngine(Traced, Seq2SeqEngine):
    pass
