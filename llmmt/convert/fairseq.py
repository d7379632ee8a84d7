"""A fairseq Transformer's checkpoint as transformers' FSMT model, with no fairseq installed."""

import pickle
import struct
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import FSMTConfig, FSMTForConditionalGeneration

from llmmt.corpus.languages import Langs
from llmmt.models.seq2seq.transformer import generation_config
from llmmt.runtime.errors import LlmmtError

BEAM = 6
_PAD, _END = 1, 2
# These would change what the model computes without leaving a weight to show it.
_UNSUPPORTED = (
    "encoder_normalize_before",
    "decoder_normalize_before",
    "encoder_learned_pos",
    "decoder_learned_pos",
    "no_token_positional_embeddings",
    "cross_self_attention",
    "layer_wise_attention",
)
# What torch raises depends on where a file broke off.
_UNREADABLE = (
    pickle.UnpicklingError, struct.error, AttributeError, EOFError, LookupError, OSError,
    RuntimeError, TypeError, ValueError,
)  # fmt: skip
_NORMS = {
    "encoder": ["self_attn_layer_norm", "final_layer_norm"],
    "decoder": ["self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"],
}


class _Meter:
    """Takes the place of the training statistics that old checkpoints pickled. It does nothing."""


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The model's arguments and its weights. No code that the file names is run."""
    meters = [
        (_Meter, f"{module}.{name}Meter")
        for module in ("fairseq.meters", "fairseq.logging.meters")
        for name in ("Average", "Time", "Stopwatch")
    ]
    try:
        with torch.serialization.safe_globals([Namespace, *meters]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        arguments = checkpoint.get("args") or checkpoint["cfg"]["model"]
        return vars(arguments), dict(checkpoint["model"])
    except _UNREADABLE:
        raise LlmmtError(
            f"{path} is not a fairseq checkpoint that can be read safely: it must hold `args` and "
            "`model`, as tensors and plain values. Check the file, or download it again."
        ) from None


def fsmt_model(arguments: dict[str, Any], state: dict[str, Tensor], langs: Langs) -> Any:
    if found := [name for name in _UNSUPPORTED if arguments.get(name)]:
        raise LlmmtError(f"Only fairseq's plain Transformer can be imported; this has {found[0]}.")
    try:
        weights = _renamed(state)
        model = FSMTForConditionalGeneration(_config(arguments, weights, langs))
        fixed = {k: v for k, v in model.model.state_dict().items() if "embed_positions" in k}
        model.model.load_state_dict(fixed | weights)
    except (KeyError, RuntimeError) as error:
        raise LlmmtError(
            f"Only fairseq's plain Transformer can be imported, and this is another: {error}"
        ) from None
    model.generation_config = generation_config(_END, _PAD, [_PAD], BEAM)
    return model


def _renamed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in state.items():
        for number, norm in enumerate(_NORMS.get(name.partition(".")[0], [])):
            name = name.replace(f"layer_norms.{number}", norm)
        if ".in_proj_" in name:
            for letter, part in zip("qkv", tensor.chunk(3), strict=True):
                weights[name.replace("in_proj_", f"{letter}_proj.")] = part
        elif not name.endswith((".version", "._float_tensor")):
            weights[name] = tensor
    head = weights.pop("decoder.embed_out", weights["decoder.embed_tokens.weight"])
    weights.setdefault("decoder.output_projection.weight", head)
    return weights


def _config(arguments: dict[str, Any], weights: dict[str, Tensor], langs: Langs) -> Any:
    sizes = {
        f"{stack}_{ours}": arguments[f"{stack}_{theirs}"]
        for stack in ("encoder", "decoder")
        for ours, theirs in (
            ("layers", "layers"),
            ("attention_heads", "attention_heads"),
            ("ffn_dim", "ffn_embed_dim"),
        )
    }
    return FSMTConfig(
        langs=list(langs),
        src_vocab_size=len(weights["encoder.embed_tokens.weight"]),
        tgt_vocab_size=len(weights["decoder.embed_tokens.weight"]),
        d_model=arguments["encoder_embed_dim"],
        activation_function=arguments.get("activation_fn", "relu"),
        scale_embedding=not arguments.get("no_scale_embedding"),
        max_position_embeddings=arguments.get("max_source_positions") or 1024,
        tie_word_embeddings=False,
        forced_eos_token_id=None,
        num_beams=BEAM,
        tokenizer_class="MarianTokenizer",
        **sizes,
    )
