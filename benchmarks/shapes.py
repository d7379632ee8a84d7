"""The shapes of real models, for benchmarks on random weights."""

import json
from pathlib import Path
from typing import Any

from llmmt.runtime.files import write_json
from llmmt.stages.doctor import random_models

_SIZES = "num_hidden_layers hidden_size num_attention_heads intermediate_size vocab_size"


def _sized(family: dict[str, Any], *sizes: int, **more: Any) -> dict[str, Any]:
    return family | dict(zip(_SIZES.split(), sizes, strict=True)) | more


_RINNA = random_models.NEOX | {"attention_dropout": 0.1, "hidden_dropout": 0.1}
CAUSAL_SHAPES = {
    "rinna-4b": _sized(_RINNA, 36, 2816, 22, 11264, 65536),
    "llama-1b": _sized(random_models.LLAMA, 16, 2048, 32, 8192, 128256, num_key_value_heads=8),
    "small-neox": _sized(_RINNA, 4, 256, 2, 1024, 8192),
    "small-llama": _sized(random_models.LLAMA, 4, 256, 4, 1024, 8192),
}
ENCODER_SHAPES = {
    "xlm-r-large": _sized(random_models.XLM_ROBERTA, 24, 1024, 16, 4096, 250002),
    "small-xlm-r": _sized(random_models.XLM_ROBERTA, 2, 256, 4, 1024, 8192),
}
LEALLA_LARGE = _sized(random_models.BERT, 24, 256, 8, 1024, 501_153)


def save_padding_encoder(folder: Path, texts: list[str], shape: dict[str, Any]) -> Path:
    """A random encoder whose tokenizer names a padding token, which the peers need."""
    config = random_models.save_encoder(folder, texts, shape) / "tokenizer_config.json"
    write_json(config, json.loads(config.read_bytes()) | {"pad_token": "</s>"})
    return folder
