"""The sizes and the parts of the encoder-decoder. Nothing here needs torch."""

import re
from typing import Any, Literal, NamedTuple, Self, get_args

POSITIONS = 1024
Size = Literal["tiny", "base", "big"]
Component = Literal["embeddings", "encoder", "cross-attention", "decoder"]
COMPONENTS: tuple[Component, ...] = get_args(Component)


class Architecture(NamedTuple):
    width: int
    feed_forward: int
    heads: int
    encoder_layers: int
    decoder_layers: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        keys = "d_model encoder_ffn_dim encoder_attention_heads encoder_layers decoder_layers"
        return cls(*(config[key] for key in keys.split()))

    def __str__(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in self._asdict().items())


SIZES: dict[Size, Architecture] = {
    "tiny": Architecture(128, 512, 4, 2, 2),
    "base": Architecture(512, 2048, 8, 6, 6),
    "big": Architecture(1024, 4096, 16, 6, 6),
}


def component_of(parameter: str) -> Component:
    """A parameter's component. The output layer counts as embeddings."""
    if re.search("embed_|shared|lm_head|logits_bias|output_projection", parameter):
        return "embeddings"
    if re.search(r"\.encoder_attn|^decoder\.block\.\d+\.layer\.1\.", parameter):  # or T5's
        return "cross-attention"
    return "encoder" if "encoder." in parameter else "decoder"
