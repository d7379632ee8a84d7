"""The encoder-decoder: transformers' Marian model, and its loss on packed rows."""

import math
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, MarianConfig, MarianMTModel

from llmmt.models.head_loss import HeadLoss
from llmmt.models.seq2seq.architecture import POSITIONS, Architecture
from llmmt.models.seq2seq.loading import output_layer
from llmmt.tokens.seq2seq.vocabulary import END, MASK, PAD, UNKNOWN


def new_transformer(shape: Architecture, vocabulary: int, dropout: float) -> Any:
    """Vaswani et al.'s model, with one embedding matrix for both sides and the output."""
    config = MarianConfig(
        vocab_size=vocabulary,
        d_model=shape.width,
        encoder_layers=shape.encoder_layers,
        decoder_layers=shape.decoder_layers,
        encoder_ffn_dim=shape.feed_forward,
        decoder_ffn_dim=shape.feed_forward,
        encoder_attention_heads=shape.heads,
        decoder_attention_heads=shape.heads,
        max_position_embeddings=POSITIONS,
        activation_function="relu",
        scale_embedding=True,
        dropout=dropout,
        pad_token_id=PAD,
        eos_token_id=END,
        decoder_start_token_id=END,
        forced_eos_token_id=None,
        attn_implementation="sdpa",
    )
    model = MarianMTModel(config)
    model.generation_config = generation_config(END, PAD, [UNKNOWN, PAD, MASK], beam=4)
    _initialise(model)
    return model


def generation_config(end: int, pad: int, banned: list[int], beam: int) -> Any:
    """The settings that make `generate` search as `llmmt translate` does."""
    return GenerationConfig(
        decoder_start_token_id=end,
        eos_token_id=end,
        pad_token_id=pad,
        bad_words_ids=[[id_] for id_ in banned],
        num_beams=beam,
        max_length=512,
    )


def _initialise(model: Any) -> None:
    """Initialise the weights as fairseq does, since the published learning rates assume it."""
    for name, parameter in model.named_parameters():
        if "embed_positions" in name:
            parameter.requires_grad_(False)
        elif ".layers." in name and parameter.ndim == 2:
            attends = name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))
            nn.init.xavier_uniform_(parameter, gain=math.sqrt(0.5) if attends else 1)
    nn.init.normal_(model.lm_head.weight, std=model.config.d_model**-0.5)


def head_loss_of(weight: Tensor, bias: Tensor | None, smoothing: float) -> HeadLoss:
    """Marian and mBART keep their output layer's bias apart from it, as a buffer."""
    return HeadLoss(cast(nn.Linear, SimpleNamespace(weight=weight, bias=bias)), smoothing)


class TranslationLoss(nn.Module):
    """The loss on packed rows. It calls the blocks itself, as Marian takes no position ids."""

    def __init__(self, model: Any, smoothing: float) -> None:
        super().__init__()
        self.model = model
        self.head_loss = head_loss_of(*output_layer(model), smoothing)

    def forward(self, source: Tensor, target: Tensor, picks: Tensor, targets: Tensor) -> Tensor:
        """The summed loss of predicting `targets` from the flat places `picks` in `target`.

        `source` and `target` each stack ids, positions and pair numbers, which are 0 in padding.
        """
        encoder, decoder = self.model.model.encoder, self.model.model.decoder
        memory, hidden = _embed(encoder, source), _embed(decoder, target)
        mask = _mask(_same_pair(source, source), memory.dtype)
        for block in encoder.layers:
            memory = block(memory, mask)
        causal = _mask(_same_pair(target, target).tril(), hidden.dtype)
        across = _mask(_same_pair(target, source), hidden.dtype)
        for block in decoder.layers:
            hidden = block(hidden, causal, memory, encoder_attention_mask=across)
        return self.head_loss(hidden.flatten(0, 1).index_select(0, picks), targets)


def _embed(stack: Any, planes: Tensor) -> Tensor:
    positions = stack.embed_positions(planes.shape[1:], position_ids=planes[1])
    hidden = positions.add(stack.embed_tokens(planes[0]), alpha=stack.embed_scale)
    return nn.functional.dropout(hidden, stack.dropout, stack.training)


def _same_pair(queries: Tensor, keys: Tensor) -> Tensor:
    """Where attention is allowed: within a pair, and anywhere from padding, to avoid NaNs."""
    asking = queries[2, :, None, :, None]
    return (asking == keys[2, :, None, None, :]) | (asking == 0)


def _mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """An additive attention mask. A boolean one would be converted again in every block."""
    return torch.full_like(allowed, -math.inf, dtype=dtype).masked_fill_(allowed, 0)
