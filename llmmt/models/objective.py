"""The next-token loss of any Hugging Face causal LM, by the shortest route that is exact for it.

Models differ in ways that no list keeps up with: some scale or cap their logits, and some ignore
positions. So each route is tried against the model's own forward pass before it is used.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from llmmt.models import attention
from llmmt.models.comparison import agrees
from llmmt.models.experts import balancing_loss, real_tokens
from llmmt.models.head_loss import HeadLoss, LogitTransform

_LOGIT_SETTINGS = re.compile("logit|lm_head|output_multiplier")
_LARGE_LOGITS = 16  # a standard deviation at which any cap shows


class NextTokenLoss(nn.Module):
    def __init__(self, model: PreTrainedModel, longest_row: int) -> None:
        super().__init__()
        self.model = model.eval()
        self._stock_attention = model.config._attn_implementation
        self.builds_masks = False
        """Whether attention's masks are made here, rather than by transformers."""
        with torch.no_grad():
            generator = torch.Generator().manual_seed(0)
            ids = torch.randint(4, 64, (2, 12), generator=generator).to(model.device)
            self.head_loss, outputs = self._try_head_loss(ids)
            self._balancing_loss = balancing_loss(model, outputs, ids)
            self._try_own_attention(ids, longest_row)
            self.packs_examples = self._keeps_examples_apart(ids)

    def forward(
        self,
        ids: Tensor,
        picks: Tensor,
        targets: Tensor,
        positions: Tensor | None = None,
        bounds: Tensor | None = None,
    ) -> Tensor:
        """The summed loss of predicting `targets` from the flat indices `picks` into `ids`.

        In packed rows, `positions` restart at 0 with each example, and `bounds` are the flat
        indices where examples and padding start, followed by the end.
        """
        outputs = self._run(ids, positions, bounds)
        features = self._features(outputs).flatten(0, 1).index_select(0, picks)
        if self.head_loss:
            loss = self.head_loss(features, targets)
        else:
            loss = nn.functional.cross_entropy(features.float(), targets, reduction="sum")
        if self._balancing_loss and self.training and len(picks):
            extra = len(picks) * self._balancing_loss(
                outputs.router_logits, real_tokens(ids, picks)
            )
            loss = loss + (extra - extra.detach())  # it steers the routers, but is not reported
        return loss

    def use_variable_length(self, wanted: bool) -> None:
        """Choose between variable-length and masked attention for packed rows."""
        if self.builds_masks:
            name = attention.VARIABLE_LENGTH if wanted else attention.UNMASKED
            self.model.set_attn_implementation(name)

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

    def _run(self, ids: Tensor, positions: Tensor | None, bounds: Tensor | None = None) -> Any:
        inputs: dict[str, Any] = {"input_ids": ids, "use_cache": False}
        if positions is not None:
            inputs["position_ids"] = positions
            if self.model.config._attn_implementation == attention.VARIABLE_LENGTH:
                assert bounds is not None
                inputs["cu_seq_lens_q"] = bounds.int()
            elif self.builds_masks:
                index = torch.arange(ids.shape[1], device=ids.device)
                distance = index[:, None] - index
                inputs["attention_mask"] = (distance >= 0) & (
                    distance <= positions[:, None, :, None]
                )
        return (self.model.base_model if self.head_loss else self.model)(**inputs)

    def _features(self, outputs: Any) -> Tensor:
        """Hidden states if the head is applied here, and otherwise logits."""
        return outputs[0] if self.head_loss else outputs.logits

    def _try_head_loss(self, ids: Tensor) -> tuple[HeadLoss | None, Any]:
        """The sliced loss, if it can make the model's logits; and the model's own outputs."""
        model, inputs = self.model, {"input_ids": ids, "use_cache": False}
        if not has_plain_head(model):
            return None, model(**inputs)
        head = model.get_output_embeddings()
        raw = head(model.base_model(**inputs)[0])
        factor = _LARGE_LOGITS / raw.std().clamp(min=1e-4)
        with head.register_forward_hook(lambda _head, _inputs, output: output * factor):
            outputs = model(**inputs)
        rounding = 1e-5 if raw.dtype == torch.float32 else 0.02
        for transform in _possible_transforms(model.config.get_text_config()):
            if agrees(transform.apply(raw * factor), outputs.logits, rounding):
                return HeadLoss(head, transform=transform), outputs
        return None, outputs

    def _try_own_attention(self, ids: Tensor, longest_row: int) -> None:
        if self._stock_attention != "sdpa" or not self.model.is_backend_compatible():
            return
        config = self.model.config.get_text_config()
        windows = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
        has_window = any(window and window < longest_row for window in windows)
        expected = self._features(self._run(ids, None))
        rounding = 1e-4 if expected.dtype == torch.float32 else 1e-5  # fp32 may change kernels
        for name in [attention.MASKED] if has_window else [attention.UNMASKED, attention.MASKED]:
            self.model.set_attn_implementation(name)
            if agrees(self._features(self._run(ids, None)), expected, rounding):
                self.builds_masks = name == attention.UNMASKED
                return
        self.model.set_attn_implementation(self._stock_attention)

    def _keeps_examples_apart(self, ids: Tensor) -> bool:
        """Whether the second example of a row comes out as if it stood alone."""
        half = ids.shape[1] // 2
        positions = torch.arange(half, device=ids.device).repeat(2, 2)
        twins = torch.cat([ids[:, :half], ids[:1, half:].expand(2, -1)], dim=1)
        try:
            packed = self._features(self._run(twins, positions))[:, half:]
        except (TypeError, ValueError, RuntimeError):  # it takes no positions, or no such mask
            return False
        alone = self._features(self._run(twins[:, half:], None))
        # Other shapes may round otherwise, but different neighbours must change nothing at all.
        rounding = 0.1 if packed.dtype != torch.float32 else 1e-3
        return agrees(packed[0], packed[1]) and agrees(packed, alone, rounding)


def has_plain_head(model: Any) -> bool:
    """Whether the output layer is all that follows the base model. It may be on the meta device."""
    head = model.get_output_embeddings()
    if head is None or model.base_model is model:
        return False
    return set(model.parameters()) == {*model.base_model.parameters(), *head.parameters()}


def _possible_transforms(config: Any) -> list[LogitTransform]:
    """Families name these settings differently, and some divide where others multiply."""
    settings = {
        key: float(value)
        for key, value in config.to_dict().items()
        if _LOGIT_SETTINGS.search(key) and type(value) in (int, float) and value
    }
    caps = [value for key, value in settings.items() if "cap" in key and "attn" not in key]
    scales = [x for key, value in settings.items() if "cap" not in key for x in (value, 1 / value)]
    return [LogitTransform(scale, cap) for scale in [*scales, 1.0] for cap in [*caps, None]]
