"""Tiny random models of the families that people train, with a byte-level tokenizer."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from llmmt.tokens.tokenizer import load_tokenizer

_TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
_TOWER |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
_GEMMA = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA |= {"tie_word_embeddings": True, "query_pre_attn_scalar": 16}
FAMILIES = {
    "gemma3_text": _GEMMA,
    "gemma3": _GEMMA | {"model_type": "gemma3_text"},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "llama": {},
    "hunyuan_v1_dense": {"tie_word_embeddings": True},
    "mistral3": {"model_type": "mistral", "sliding_window": None},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gpt_neox": {},
}
TOWERS = {
    "gemma3": _TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False},
    "mistral3": _TOWER | {"model_type": "pixtral", "head_dim": 8},
}


def auto_class(kind):
    return AutoModelForImageTextToText if kind in TOWERS else AutoModelForCausalLM


def save_family(folder, tokenizer_folder, kind, **overrides):
    tokenizer = load_tokenizer(tokenizer_folder)
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"intermediate_size": 128, "max_position_embeddings": 512, "initializer_range": 0.1}
    shape |= {"vocab_size": len(tokenizer), "tie_word_embeddings": False, "pad_token_id": None}
    shape |= {"bos_token_id": tokenizer.start_id, "eos_token_id": tokenizer.end_id}
    if not kind.startswith("gpt"):
        shape |= {"num_key_value_heads": 2, "head_dim": 16}
    shape |= FAMILIES.get(kind, {}) | overrides
    if kind in TOWERS:
        tied = {"tie_word_embeddings": shape["tie_word_embeddings"]}
        shape = {"text_config": shape, "vision_config": dict(TOWERS[kind]), **tied}
        shape |= {"mm_tokens_per_image": 4} if kind == "gemma3" else {}
    torch.manual_seed(0)
    auto_class(kind).from_config(AutoConfig.for_model(kind, **shape)).save_pretrained(folder)
    tokenizer.copy_to(folder)
    return folder


@torch.no_grad()
def logits(model):
    return model.eval()(input_ids=torch.arange(20, 60, 2)[None]).logits.float()


def logit_error(model, reference):
    found, expected = logits(model), logits(reference)
    return float((found - expected).norm() / expected.norm())
