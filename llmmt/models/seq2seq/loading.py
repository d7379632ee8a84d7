"""Loading encoder-decoders, and where their families differ."""

import math
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_whole


def load_seq2seq(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **overrides: Any
) -> Any:
    config = AutoConfig.from_pretrained(folder.path, trust_remote_code=False, **overrides)
    model: Any = load_whole(AutoModelForSeq2SeqLM, folder, config, dtype)
    if config.model_type == "t5":
        # MADLAD stores its embeddings under the decoder's name alone. transformers 5.17 then gives
        # the encoder the output layer's matrix, with no error.
        model.shared.weight = model.encoder.embed_tokens.weight = model.decoder.embed_tokens.weight
    return model.to(device)


def normalises_first(model: Any) -> bool:
    return model.config.model_type in ("m2m_100", "mbart")


def embedding_scale(model: Any) -> float:
    return math.sqrt(model.config.d_model) if model.config.scale_embedding else 1.0


def position_table(model: Any) -> torch.Tensor:
    """The decoder's position embeddings, with the first token's in row 0."""
    config, positions = model.config, model.model.decoder.embed_positions
    if config.model_type == "marian":
        return positions.weight
    if config.model_type == "mbart":
        return positions.weight[positions.offset :]
    first = config.pad_token_id + 1  # fairseq counts on from the padding id
    table = positions.get_embedding(first + config.max_position_embeddings, config.d_model, None)
    return table[first:].to(model.device, model.dtype)


def output_layer(model: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The output layer's weight and bias."""
    if model.config.model_type == "fsmt":
        return model.model.decoder.output_projection.weight, None
    bias = getattr(model, "final_logits_bias", None)
    return model.lm_head.weight, bias[0] if bias is not None and bias.any() else None
