"""An encoder-decoder's logits for a batch of sentences, one output token at a time.

A sentence's rows (its beams or samples) attend together. They share the source's keys and values,
and their own are only ever appended: a mask says which entries are a row's ancestors. So a beam
that changes its parent copies a few bytes of mask, where `generate` copies its whole cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from llmmt.models.seq2seq.loading import (
    embedding_scale,
    normalises_first,
    output_layer,
    position_table,
)


class Seq2SeqSteps:
    def __init__(self, model: Any, sources: list[list[int]], width: int, limit: int) -> None:
        config, device = model.config, model.device
        self._decoder, self._heads = model.model.decoder, config.decoder_attention_heads
        self._scale, self._positions = embedding_scale(model), position_table(model)
        self._output, self._norm_first = output_layer(model), normalises_first(model)
        self._width, self._step = width, 0

        rows = list(map(torch.tensor, sources))
        ids = pad_sequence(rows, True, config.pad_token_id).to(device)
        real = pad_sequence(list(map(torch.ones_like, rows)), True).to(device)
        memory = model.model.encoder(input_ids=ids, attention_mask=real)[0].contiguous()
        crossing = [block.encoder_attn for block in self._decoder.layers]
        self._source = [
            torch.stack([self._split(a.k_proj(memory)), self._split(a.v_proj(memory))], dim=1)
            for a in crossing
        ]
        self._source_mask = real.bool()[:, None, None]
        shape = len(rows), 2, self._heads, limit * width, config.d_model // self._heads
        self._own = [memory.new_empty(shape) for _ in crossing]
        self._ancestry = real.new_zeros(len(rows), width, limit * width, dtype=torch.bool)

    def logits(self, tokens: Tensor) -> Tensor:
        """From each sentence's `width` newest tokens, a row of logits for each."""
        new = slice(self._step * self._width, (self._step + 1) * self._width)
        self._ancestry[:, :, new].diagonal(dim1=1, dim2=2).fill_(True)
        hidden = self._decoder.embed_tokens.weight[tokens] * self._scale
        hidden += self._positions[self._step]
        for block, own, source in zip(self._decoder.layers, self._own, self._source, strict=True):
            to_self = partial(self._attend_to_self, block.self_attn, own, new)
            to_source = partial(self._attend, block.encoder_attn, source, self._source_mask)
            hidden = self._residual(hidden, to_self, block.self_attn_layer_norm)
            hidden = self._residual(hidden, to_source, block.encoder_attn_layer_norm)
            hidden = self._residual(hidden, partial(_feed_forward, block), block.final_layer_norm)
        if self._norm_first:
            hidden = self._decoder.layer_norm(hidden)
        self._step += 1
        return linear(hidden.flatten(0, 1), *self._output)

    def drop(self, holes: list[int], fillers: list[int]) -> None:
        """Move the sentences `fillers` into the places `holes`. `follow` cuts off what is left."""
        filled = self._step * self._width
        own = [cache[:, :, :, :filled] for cache in self._own]
        into, out_of = torch.tensor([holes, fillers], device=self._ancestry.device)
        for tensor in (*own, *self._source, self._source_mask, self._ancestry):
            tensor[into] = tensor[out_of]

    def follow(self, parents: Tensor) -> None:
        """Keep the first `len(parents)` sentences, with each row going on from its parent."""
        count = len(parents)
        self._own = [cache[:count] for cache in self._own]
        self._source = [cache[:count] for cache in self._source]
        self._source_mask, self._ancestry = self._source_mask[:count], self._ancestry[:count]
        known = self._ancestry[:, :, : self._step * self._width]
        known.copy_(known[torch.arange(count, device=known.device)[:, None], parents])

    def _split(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self._heads, -1)).transpose(1, 2)

    def _residual(self, hidden: Tensor, layer: Callable[[Tensor], Tensor], norm: Any) -> Tensor:
        return hidden + layer(norm(hidden)) if self._norm_first else norm(hidden + layer(hidden))

    def _attend_to_self(self, attention: Any, cache: Tensor, new: slice, hidden: Tensor) -> Tensor:
        cache[:, 0, :, new] = self._split(attention.k_proj(hidden))
        cache[:, 1, :, new] = self._split(attention.v_proj(hidden))
        mask = self._ancestry[:, None, :, : new.stop]
        return self._attend(attention, cache[:, :, :, : new.stop], mask, hidden)

    def _attend(self, attention: Any, cache: Tensor, mask: Tensor, hidden: Tensor) -> Tensor:
        queries = self._split(attention.q_proj(hidden))
        mixed = scaled_dot_product_attention(queries, cache[:, 0], cache[:, 1], mask)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def _feed_forward(block: Any, hidden: Tensor) -> Tensor:
    return block.fc2(block.activation_fn(block.fc1(hidden)))
