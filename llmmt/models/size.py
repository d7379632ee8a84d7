"""The sizes of a model that decide its memory and its speed."""

from dataclasses import dataclass
from typing import Self

from torch import nn

from llmmt.models.fast import blocks_of
from llmmt.models.objective import has_plain_head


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
    block_activations: int
    """The values that one compiled block keeps for the backward pass, for each token."""
    block_products: int
    """Those of them that selective recomputation keeps."""
    largest_block_matrix: int
    quantized: int = 0
    """Frozen weights that are stored in 4 bits."""
    adapted_embeddings: bool = False
    """An adapter lies on the embeddings or the head."""
    slices_logits: bool = True
    """Whether the loss can take the logits a slice at a time."""

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        """`model` may be on the meta device."""
        blocks = blocks_of(model) or [model]
        vocabulary, width = model.get_input_embeddings().weight.shape  # type: ignore[operator]
        matrices = [p for name, p in blocks[-1].named_parameters() if p.ndim > 1]
        # A stack of matrices holds experts, of which each token visits a few.
        visited = getattr(getattr(model, "config", None), "num_experts_per_tok", None) or 1
        outputs = sum(m.shape[-2] * (visited if m.ndim > 2 else 1) for m in matrices)
        # Each product's output; the widest input; and the norms, rotations and dropout masks.
        kept = outputs + max(m.shape[-1] for m in matrices) + 6 * width
        return cls(
            parameters=sum(p.numel() for p in model.parameters()),
            trainable=sum(p.numel() for p in model.parameters() if p.requires_grad),
            largest_parameter=max(p.numel() for p in model.parameters() if p.requires_grad),
            blocks=len(blocks_of(model)),
            width=width,
            vocabulary=vocabulary,
            block_weights=sum(p.numel() for b in blocks for p in b.parameters() if p.ndim > 1),
            block_activations=kept,
            block_products=outputs + width,  # attention's too; the last is the next block's input
            largest_block_matrix=max(m.numel() for m in matrices),
            slices_logits=has_plain_head(model),
        )

    def block_flops(self, length: int) -> float:
        """One forward pass of one token through the blocks, with causal attention."""
        return 2 * self.block_weights + 2 * self.blocks * self.width * length

    def flops(self, length: int) -> float:
        """Training on one token. A frozen matrix needs no gradient of its own."""
        products = 2 * (self.block_weights + self.vocabulary * self.width)
        passes = 2 + self.trainable / self.parameters
        return passes * products + 6 * self.blocks * self.width * length
