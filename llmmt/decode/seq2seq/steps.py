"""An encoder-decoder's decode steps: logits for a batch of sentences, one token at a time.

A sentence's rows (its beams or samples) attend together. They share the cross-attention's KV
cache, and their own is only ever appended to: a mask says which entries are a row's ancestors. So a
beam that changes its parent copies a few bytes of mask, where `generate` copies its whole cache.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from llmmt.decode.seq2seq.blocks import Attention, Layer, decoder_parts
from llmmt.decode.transfers import upload


class Seq2SeqSteps:
    def __init__(self, model: Any, sources: list[list[int]], width: int, limit: int) -> None:
        """Run the encoder, and make a KV cache for `width` rows of `limit` tokens a sentence."""
        self._parts, self._width, self._step = decoder_parts(model), width, 0
        rows = list(map(torch.tensor, sources))
        ids = pad_sequence(rows, True, model.config.pad_token_id).to(model.device)
        real = pad_sequence(list(map(torch.ones_like, rows)), True).to(model.device)
        memory = self._parts.encoder(input_ids=ids, attention_mask=real)[0].contiguous()
        self._source = [
            torch.stack([self._by_head(a.key(memory)), self._by_head(a.value(memory))], dim=1)
            for a in (block.cross_attention for block in self._parts.blocks)
        ]
        self._source_mask = real.bool()[:, None, None]
        shape = len(rows), 2, self._parts.heads, limit * width, self._source[0].shape[-1]
        self._own = [memory.new_empty(shape) for _ in self._source]
        self._ancestry = real.new_zeros(len(rows), width, limit * width, dtype=torch.bool)

    def logits(self, tokens: Tensor) -> Tensor:
        """From each sentence's `width` newest tokens, a row of logits for each."""
        new = slice(self._step * self._width, (self._step + 1) * self._width)
        self._ancestry[:, :, new].diagonal(dim1=1, dim2=2).fill_(True)
        mask = self._ancestry[:, None, :, : new.stop]
        if self._parts.relative_bias:
            bias = self._parts.relative_bias(self._step).repeat_interleave(self._width, dim=1)
            mask = torch.where(mask, bias[:, None], -torch.inf)
        hidden = self._parts.embed(tokens, self._step)
        for block, own, source in zip(self._parts.blocks, self._own, self._source, strict=True):
            to_self = partial(self._attend_to_self, block.self_attention, own, new, mask)
            to_source = partial(self._attend, block.cross_attention, source, self._source_mask)
            hidden = self._residual(hidden, to_self, block.self_attention.norm)
            hidden = self._residual(hidden, to_source, block.cross_attention.norm)
            hidden = self._residual(hidden, block.feed_forward, block.feed_forward_norm)
        self._step += 1
        return self._parts.logits(hidden.flatten(0, 1))

    def drop(self, holes: np.ndarray, fillers: np.ndarray) -> None:
        """Move the sentences `fillers` into the places `holes`. `follow` cuts off what is left."""
        filled = self._step * self._width
        own = [cache[:, :, :, :filled] for cache in self._own]
        into, out_of = upload([holes, fillers], self._ancestry.device)
        for tensor in (*own, *self._source, self._source_mask, self._ancestry):
            tensor[into] = tensor[out_of]

    def follow(self, count: int, parents: Tensor | None) -> None:
        """Keep the first `count` sentences. In beam search each row goes on from its parent."""
        self._own = [cache[:count] for cache in self._own]
        self._source = [cache[:count] for cache in self._source]
        self._source_mask, self._ancestry = self._source_mask[:count], self._ancestry[:count]
        if parents is not None:
            known = self._ancestry[:, :, : self._step * self._width]
            known.copy_(known[torch.arange(count, device=known.device)[:, None], parents])

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self._parts.heads, -1)).transpose(1, 2)

    def _residual(self, hidden: Tensor, layer: Layer, norm: Layer) -> Tensor:
        if self._parts.pre_norm:
            return hidden + layer(norm(hidden))
        return norm(hidden + layer(hidden))

    def _attend_to_self(
        self, attention: Attention, cache: Tensor, new: slice, mask: Tensor, hidden: Tensor
    ) -> Tensor:
        cache[:, 0, :, new] = self._by_head(attention.key(hidden))
        cache[:, 1, :, new] = self._by_head(attention.value(hidden))
        return self._attend(attention, cache[:, :, :, : new.stop], mask, hidden)

    def _attend(self, attention: Attention, cache: Tensor, mask: Tensor, hidden: Tensor) -> Tensor:
        queries, scale = self._by_head(attention.query(hidden)), self._parts.scale
        mixed = scaled_dot_product_attention(queries, cache[:, 0], cache[:, 1], mask, scale=scale)
        return attention.output(mixed.transpose(1, 2).flatten(2))
