"""An encoder-decoder's forward passes.

The source's keys and values lie in pages of the same KV cache as the output's. A sentence's beams
or samples share them.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from llmmt.decode.attention.kv_cache import NO_WINDOW, Placement, Reader, store
from llmmt.decode.engine.steps import Steps
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.decode.seq2seq.blocks import Attention, DecoderParts, Layer
from llmmt.decode.transfers import upload


class Seq2SeqSteps(Steps):
    """A prompt is the decoder's first input, any forced token, and then the source."""

    def __init__(self, parts: DecoderParts, defaults: GenerationDefaults, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.parts, self.defaults = parts, defaults
        self._banned = upload(defaults.banned, self.device)
        self._source_table = torch.zeros_like(self._table)
        self._source_lengths = torch.zeros_like(self._prompt_lengths)
        self._bias = parts.relative_bias and parts.relative_bias(self.strategy.tokens.shape[-1])

    def _prefill(
        self, prompts: list[list[int]], pages: list[list[int]], slots: Tensor
    ) -> tuple[Tensor, Placement]:
        opening = 1 + self.defaults.forced
        source_pages = [own[opening:] for own in pages]
        self._encode([prompt[opening:] for prompt in prompts], source_pages)
        table, lengths = self._table_of(source_pages)
        self._source_table[slots, : table.shape[1]] = self._for_each_slot(table)
        self._source_lengths[slots] = self._for_each_slot(lengths)

        tokens = upload([prompt[:opening] for prompt in prompts], self.device)
        placement = self._place([own[:1] for own in pages])
        log_probs = self._decode(tokens[:, 0], placement, table, lengths)
        if self.defaults.forced:
            log_probs.fill_(-math.inf).scatter_(1, tokens[:, 1:], 0)
        return log_probs, placement

    def _next(self, tokens: Tensor, placement: Placement, slots: Tensor) -> Tensor:
        lengths = self._source_lengths[slots].masked_fill_(placement.lengths == 0, 0)
        return self._decode(tokens, placement, self._source_table[slots], lengths)

    def _encode(self, sources: list[list[int]], pages: list[list[int]]) -> None:
        """Run the encoder on groups of like length, and store the cross-attention's cache."""
        states, first = [], 0
        for end in range(1, len(sources) + 1):
            if end == len(sources) or not 0.85 < len(sources[end]) / len(sources[first]) <= 1:
                states.append(self._encoder_states(sources[first:end]))
                first = end
        memory, stored = torch.cat(states), upload(list(chain(*pages)), self.device)
        self.cache.positions.index_fill_(0, stored, 0)  # so that every position sees them
        for block, layer in zip(self.parts.blocks, self.cache.layers, strict=True):
            store(layer, stored, *self._keys_and_values(block.cross_attention, memory))

    def _encoder_states(self, sources: list[list[int]]) -> Tensor:
        """For all their tokens in a row. The first source is the longest."""
        width, padding = len(sources[0]), self.parts.padding
        ids = upload([ids + [padding] * (width - len(ids)) for ids in sources], self.device)
        real = [row * width + n for row, source in enumerate(sources) for n in range(len(source))]
        picks = upload(real, self.device)
        mask = torch.zeros_like(ids).flatten().index_fill_(0, picks, 1).view_as(ids)
        states = self.parts.encoder(input_ids=ids, attention_mask=mask)[0]
        return states.flatten(0, 1).index_select(0, picks)

    def _decode(
        self, tokens: Tensor, own: Placement, source_table: Tensor, source_lengths: Tensor
    ) -> Tensor:
        source = replace(own, table=source_table, lengths=source_lengths, ancestry=None)
        read_own, read_source = self.kernel(replace(own, bias=self._bias)), self.kernel(source)

        def attend_to_self(attention: Attention, layer: Tensor, hidden: Tensor) -> Tensor:
            store(layer, own.pages, *self._keys_and_values(attention, hidden))
            return self._attend(read_own, attention, layer, hidden)

        hidden = self.parts.embed(tokens, own.positions)
        for block, layer in zip(self.parts.blocks, self.cache.layers, strict=True):
            to_self = partial(attend_to_self, block.self_attention, layer)
            to_source = partial(self._attend, read_source, block.cross_attention, layer)
            hidden = self._residual(hidden, to_self, block.self_attention.norm)
            hidden = self._residual(hidden, to_source, block.cross_attention.norm)
            hidden = self._residual(hidden, block.feed_forward, block.feed_forward_norm)
        logits = self.parts.logits(hidden)
        # As in `generate`, banned tokens keep their share unless the model says otherwise.
        if self.defaults.renormalises:
            logits.index_fill_(-1, self._banned, -math.inf)
        return logits.log_softmax(-1, dtype=torch.float32).index_fill_(-1, self._banned, -math.inf)

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.parts.heads, -1))

    def _keys_and_values(self, attention: Attention, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return self._by_head(attention.key(hidden)), self._by_head(attention.value(hidden))

    def _attend(self, read: Reader, attention: Attention, layer: Tensor, hidden: Tensor) -> Tensor:
        queries = self._by_head(attention.query(hidden))
        scale = self.parts.scale or queries.shape[-1] ** -0.5
        return attention.output(read(queries, layer, scale, NO_WINDOW, 0.0).flatten(1))

    def _residual(self, hidden: Tensor, layer: Layer, norm: Layer) -> Tensor:
        if self.parts.pre_norm:
            return layer(norm(hidden)).add_(hidden)
        return norm(layer(hidden).add_(hidden))
