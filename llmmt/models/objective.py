"""The next-token loss of any Hugging Face causal LM, by the shortest route that is exact for it.

Models differ in ways that no list keeps up with: some scale or cap their logits, and some ignore
positions. So each short cut is tried against the model's own forward pass before it is used.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from llmmt.models.head_loss import HeadLoss

# Under a name of its own, transformers builds no mask for it; building one makes the host wait.
_BARE_SDPA = "llmmt_bare"
AttentionInterface.register(_BARE_SDPA, sdpa_attention_forward)


class NextTokenLoss(nn.Module):
    def __init__(self, model: PreTrainedModel, longest_row: int) -> None:
        super().__init__()
        self.model = model.eval()
        self._stock_attention = model.config._attn_implementation
        head = model.get_output_embeddings()
        self.head_loss = HeadLoss(head) if type(head) is nn.Linear else None
        self.builds_masks = False
        with torch.no_grad():
            generator = torch.Generator().manual_seed(0)
            ids = torch.randint(4, 64, (2, 12), generator=generator).to(model.device)
            logits = model(input_ids=ids, use_cache=False).logits
            if self.head_loss and not _same(head(self._features(ids, None)), logits):
                self.head_loss = None
            self._try_bare_attention(ids, longest_row)
            self.packs_examples = self._keeps_examples_apart(ids)

    def forward(
        self, ids: Tensor, picks: Tensor, targets: Tensor, positions: Tensor | None = None
    ) -> Tensor:
        """The summed loss of predicting `targets` from the flat indices `picks` into `ids`.

        `positions` restart at 0 with each example of a packed row.
        """
        features = self._features(ids, positions).flatten(0, 1).index_select(0, picks)
        if self.head_loss:
            return self.head_loss(features, targets)
        return nn.functional.cross_entropy(features.float(), targets, reduction="sum")

    @contextmanager
    def ordinary_model(self) -> Iterator[PreTrainedModel]:
        """The model as transformers made it, for decoding in the middle of training."""
        in_training = self.model.config._attn_implementation
        self.model.set_attn_implementation(self._stock_attention)
        try:
            with torch.compiler.set_stance("force_eager"):
                yield self.model
        finally:
            self.model.set_attn_implementation(in_training)

    def _features(self, ids: Tensor, positions: Tensor | None) -> Tensor:
        """Hidden states if the head is ours to apply, and otherwise logits."""
        inputs: dict[str, Any] = {"input_ids": ids, "use_cache": False}
        if positions is not None:
            inputs["position_ids"] = positions
            if self.builds_masks:
                index = torch.arange(ids.shape[1], device=ids.device)
                distance = index[:, None] - index
                inputs["attention_mask"] = (distance >= 0) & (
                    distance <= positions[:, None, :, None]
                )
        return (self.model.base_model if self.head_loss else self.model)(**inputs)[0]

    def _try_bare_attention(self, ids: Tensor, longest_row: int) -> None:
        config = self.model.config.get_text_config()
        windows = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
        if self._stock_attention != "sdpa" or any(w and w < longest_row for w in windows):
            return
        if not self.model.is_backend_compatible():
            return
        expected = self._features(ids, None)
        self.model.set_attn_implementation(_BARE_SDPA)
        self.builds_masks = _same(self._features(ids, None), expected)
        if not self.builds_masks:
            self.model.set_attn_implementation(self._stock_attention)

    def _keeps_examples_apart(self, ids: Tensor) -> bool:
        """Whether the second example of a row comes out as if it stood alone."""
        half = ids.shape[1] // 2
        positions = torch.arange(half, device=ids.device).repeat(2, 2)
        twins = torch.cat([ids[:, :half], ids[:1, half:].expand(2, -1)], dim=1)
        try:
            packed = self._features(twins, positions)[:, half:]
        except (TypeError, ValueError, RuntimeError):  # it takes no positions, or no such mask
            return False
        alone = self._features(twins[:, half:], None)
        # Other shapes may round otherwise, but different neighbours must change nothing at all.
        rounding = 0.1 if packed.dtype != torch.float32 else 1e-3
        return _same(packed[0], packed[1]) and _same(packed, alone, rounding)


def _same(actual: Tensor, expected: Tensor, tolerance: float = 1e-5) -> bool:
    if actual.shape != expected.shape:
        return False
    return bool((actual.float() - expected.float()).norm() <= tolerance * expected.float().norm())
