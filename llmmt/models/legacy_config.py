"""Adds the keys that transformers 4 reads to a config that transformers 5 saved.

Version 4 ignores `rope_parameters` and uses its default rotary settings, with no warning. Both
versions read a config that has both forms.
"""

from typing import Any

_BY_LAYER_TYPE = ("gemma3_text", "gemma3n_text", "olmo3")
"""The models of transformers 4 whose sliding-window layers have settings of their own."""


def with_legacy_keys(config: dict[str, Any]) -> dict[str, Any]:
    """The contents of a config.json, with the older keys beside the newer ones."""
    if isinstance(text := config.get("text_config"), dict):
        config = config | {"text_config": with_legacy_keys(text)}
    if config.get("model_type") == "qwen3_moe" and "num_local_experts" in config:
        config = config | {"num_experts": config["num_local_experts"]}
    if config.get("scale_decoder_outputs") is False:  # T5 1.1 and MADLAD, whose head is their own
        config = config | {"tie_word_embeddings": False}
    return config | _legacy_rotary(config)


def _legacy_rotary(config: dict[str, Any]) -> dict[str, Any]:
    kind, rotary = config.get("model_type", ""), dict(config.get("rope_parameters") or {})
    legacy = {}
    if kind in _BY_LAYER_TYPE and rotary:
        if kind.startswith("gemma"):
            legacy["rope_local_base_freq"] = rotary["sliding_attention"]["rope_theta"]
        rotary = dict(rotary["full_attention"])
    if "rope_theta" not in rotary:
        return {}
    is_neox = kind.startswith("gpt_neox")
    legacy["rotary_emb_base" if is_neox else "rope_theta"] = rotary.pop("rope_theta")
    if (share := rotary.pop("partial_rotary_factor", None)) is not None:
        legacy["rotary_pct" if is_neox else "partial_rotary_factor"] = share
    if rotary.get("rope_type", "default") != "default":
        if kind == "phi3":  # it allows exactly these three keys
            factors = {name: rotary[name] for name in ("short_factor", "long_factor")}
            rotary = {"type": rotary["rope_type"], **factors}
        legacy["rope_scaling"] = rotary
    return legacy
