"""The sizes of a model that decide its memory and its speed."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from llmmt.models.fast import blocks_of
from llmmt.models.objective import has_plain_head

LOGIT_BYTES = 32
"""What decoding takes for each row and token of the vocabulary: a few fp32 copies of the logits,
and as many again in the CUDA graphs' own memory."""


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    trainable: int
    largest_parameter: int
    blocks: int
    width: int
    vocabulary: int
    block_weights: int
    """The entries of all the blocks' matrices."""
    active_block_weights: int
    """Those that one token passes through: fewer in a mixture of experts."""
    block_activations: int
    """The values that one compiled block keeps for the backward pass, for each token."""
    block_products: int
    """The values that it keeps under selective recomputation."""
    largest_block_matrix: int
    quantized: int = 0
    """Frozen weights that are stored in 4 bits."""
    adapted_embeddings: bool = False
    """An adapter lies on the embeddings or the head."""
    slices_logits: bool = True
    """Whether the loss can take the logits a slice at a time."""
    cached_values: int = 0
    """What one token adds to the KV cache, in all blocks."""

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        """`model` may be on the meta device."""
        blocks = blocks_of(model) or [model]
        vocabulary, width = model.get_input_embeddings().weight.shape  # type: ignore[operator]
        config = getattr(model, "config", None)
        visited = getattr(config, "num_experts_per_tok", None) or 1

        def uses(matrix: Tensor) -> int:
            """By one token. A stack of matrices holds experts, of which it visits a few."""
            return min(visited, len(matrix)) if matrix.ndim > 2 else 1

        last = {name: p for name, p in blocks[-1].named_parameters() if p.ndim > 1}
        own = [matrix for name, matrix in last.items() if "lora_" not in name]
        outputs = sum(matrix.shape[-2] * uses(matrix) for matrix in own)
        # A product's input is kept only if its matrix is trained: the widest, and the two norms'.
        inputs = max(m.shape[-1] * uses(m) for m in own) + 2 * width
        inputs *= any(matrix.requires_grad for matrix in own)
        # Each adapter keeps its own input after dropout, with a mask of a byte a value.
        inputs += sum(3 * m.shape[-1] // 2 for name, m in last.items() if "lora_A" in name)
        adapters = sum(matrix.shape[-2] for name, matrix in last.items() if "lora_" in name)
        matrices = [p for block in blocks for p in block.parameters() if p.ndim > 1]
        return cls(
            parameters=sum(p.numel() for p in model.parameters()),
            trainable=sum(p.numel() for p in model.parameters() if p.requires_grad),
            largest_parameter=max(p.numel() for p in model.parameters() if p.requires_grad),
            blocks=len(blocks_of(model)),
            width=width,
            vocabulary=vocabulary,
            block_weights=sum(matrix.numel() for matrix in matrices),
            active_block_weights=sum(m.shape[-2:].numel() * uses(m) for m in matrices),
            # Besides: the norms' inputs, rotated queries and keys, and dropout masks.
            block_activations=outputs + inputs + 4 * width,
            block_products=outputs + adapters + width,  # and attention's output
            largest_block_matrix=max(matrix.numel() for matrix in own),
            slices_logits=has_plain_head(model),
            cached_values=_cached_values(config, len(blocks), width),
        )

    def block_flops(self, length: int) -> float:
        """One forward pass of one token through the blocks, with causal attention."""
        return 2 * self.active_block_weights + 2 * self.blocks * self.width * length

    def flops(self, length: int) -> float:
        """Training on one token. A frozen matrix needs no gradient of its own."""
        products = 2 * (self.active_block_weights + self.vocabulary * self.width)
        passes = 2 + self.trainable / self.parameters
        return passes * products + 6 * self.blocks * self.width * length


def _cached_values(config: Any, blocks: int, width: int) -> int:
    """A config whose layers differ, as Gemma 4's do, raises if it is asked for one head size."""
    differs, total = getattr(config, "is_heterogeneous", False), 0
    for layer in config.per_layer_config if differs else [config] * blocks:
        heads = getattr(layer, "num_attention_heads", None) or 1
        key_heads = getattr(layer, "num_key_value_heads", None) or heads
        total += 2 * key_heads * (getattr(layer, "head_dim", None) or width // heads)
    return total
