"""Which architectures the engine runs."""

from typing import Any

# Their layers mix tokens only through causal attention. A test compares each with `generate`.
COVERED = (
    *("cohere", "cohere2", "gemma", "gemma2", "gemma3_text", "gpt_neox", "granite"),
    *("hunyuan_v1_dense", "llama", "ministral", "ministral3", "mistral", "olmo2", "olmo3"),
    *("phi", "phi3", "qwen2", "qwen3", "smollm3"),
    *("granitemoe", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"),  # mixtures of experts
)


def covers(config: Any) -> bool:
    return config.model_type in COVERED and not getattr(config, "use_bidirectional_attention", None)


def steady_length(config: Any) -> int | None:
    """How long a text may be before the rotary frequencies change, if they ever do.

    They change for the whole batch, with its longest row, so a longer text must be decoded alone.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    lengths = [
        kind["original_max_position_embeddings"]
        if kind["rope_type"] == "longrope"
        else config.max_position_embeddings
        for kind in ([rope] if "rope_type" in rope else rope.values())  # one for each layer type
        if kind and kind["rope_type"] in ("longrope", "dynamic")
    ]
    return min(lengths, default=None)
