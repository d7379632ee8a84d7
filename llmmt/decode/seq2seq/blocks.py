"""The parts of an encoder-decoder's decoder under common names, whatever its family."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import linear

from llmmt.models.seq2seq.loading import (
    embedding_scale,
    normalises_first,
    output_layer,
    position_table,
)

Layer = Callable[[Tensor], Tensor]


class Attention(NamedTuple):
    query: Layer
    key: Layer
    value: Layer
    output: Layer
    norm: Layer


class Block(NamedTuple):
    self_attention: Attention
    cross_attention: Attention
    feed_forward: Layer
    feed_forward_norm: Layer


class DecoderParts(NamedTuple):
    encoder: Any
    padding: int
    embed: Callable[[Tensor, Tensor], Tensor]
    """From tokens and their positions to the first block's input."""
    blocks: list[Block]
    logits: Layer
    """From the last block's output."""
    heads: int
    pre_norm: bool
    scale: float | None = None
    """Of attention scores. None for the usual, one over the root of the head size."""
    relative_bias: Callable[[int], Tensor] | None = None
    """(head, distance): what is added to the scores of keys up to n positions back."""


def decoder_parts(model: Any) -> DecoderParts:
    return _t5(model) if model.config.model_type == "t5" else _bart_like(model)


def _bart_like(model: Any) -> DecoderParts:
    """Marian, FSMT, M2M100, NLLB and mBART."""
    decoder, scale, positions = model.model.decoder, embedding_scale(model), position_table(model)
    first_norm = getattr(decoder, "layernorm_embedding", None)
    pre_norm, head = normalises_first(model), output_layer(model)

    def embed(tokens: Tensor, position: Tensor) -> Tensor:
        hidden = decoder.embed_tokens.weight[tokens] * scale + positions[position]
        return hidden if first_norm is None else first_norm(hidden)

    def attention(layer: Any, norm: Layer) -> Attention:
        return Attention(layer.q_proj, layer.k_proj, layer.v_proj, layer.out_proj, norm)

    def feed_forward(block: Any, hidden: Tensor) -> Tensor:
        return block.fc2(block.activation_fn(block.fc1(hidden)))

    def logits(hidden: Tensor) -> Tensor:
        return linear(decoder.layer_norm(hidden) if pre_norm else hidden, *head)

    blocks = [
        Block(
            attention(block.self_attn, block.self_attn_layer_norm),
            attention(block.encoder_attn, block.encoder_attn_layer_norm),
            partial(feed_forward, block),
            block.final_layer_norm,
        )
        for block in decoder.layers
    ]
    heads = model.config.decoder_attention_heads
    padding = model.config.pad_token_id
    return DecoderParts(model.model.encoder, padding, embed, blocks, logits, heads, pre_norm)


def _t5(model: Any) -> DecoderParts:
    """T5 and MADLAD. The first block's relative position bias serves all blocks."""
    config, decoder = model.config, model.decoder
    first = decoder.block[0].layer[0].SelfAttention

    def attention(layer: Any, norm: Layer) -> Attention:
        return Attention(layer.q, layer.k, layer.v, layer.o, norm)

    def logits(hidden: Tensor) -> Tensor:
        hidden = decoder.final_layer_norm(hidden)
        return model.lm_head(
            hidden * config.d_model**-0.5 if config.scale_decoder_outputs else hidden
        )

    blocks = [
        Block(
            attention(own.SelfAttention, own.layer_norm),
            attention(cross.EncDecAttention, cross.layer_norm),
            dense.DenseReluDense,
            dense.layer_norm,
        )
        for own, cross, dense in (block.layer for block in decoder.block)
    ]
    return DecoderParts(
        model.encoder,
        config.pad_token_id,
        lambda tokens, position: decoder.embed_tokens(tokens),
        blocks,
        logits,
        config.num_heads,
        pre_norm=True,
        scale=1.0,
        relative_bias=lambda n: (
            first.compute_bias(1, n + 1, past_seen_tokens=n)[0, :, 0].flip(-1).contiguous()
        ),
    )
