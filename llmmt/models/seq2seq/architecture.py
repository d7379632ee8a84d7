"""The sizes and the parts of the encoder-decoder. Nothing here needs torch."""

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
    """The output layer is the embeddings, and cross-attention takes its layer norms along."""
    if ".layers." not in parameter:
        return "embeddings"
    if ".encoder_attn" in parameter:
        return "cross-attention"
    return "encoder" if parameter.startswith("model.encoder.") else "decoder"
