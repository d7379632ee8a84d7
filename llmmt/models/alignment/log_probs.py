"""The log-probabilities of completions under any causal LM, with shared prefixes computed once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from llmmt.models import attention
from llmmt.models.alignment.head import HeadLogProbs
from llmmt.models.comparison import agrees
from llmmt.models.experts import real_tokens
from llmmt.models.head_loss import LogitTransform
from llmmt.models.objective import NextTokenLoss
from llmmt.tokens.sequences import Ints
from llmmt.tokens.trees import Completions, as_padded_rows, as_tree

TREE = "llmmt_tree"
"""SDPA over a prefix tree whose rows also see their `ancestors` in earlier rows."""
_sdpa = AttentionInterface()[attention.UNMASKED]


def _tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    *,
    ancestors: Tensor,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    def after_ancestors(states: Tensor) -> Tensor:
        by_token = states.transpose(1, 2)
        earlier = by_token.flatten(0, 1).index_select(0, ancestors.flatten())
        return torch.cat([earlier.unflatten(0, ancestors.shape), by_token], 1).transpose(1, 2)

    key, value = after_ancestors(key), after_ancestors(value)
    return _sdpa(module, query, key, value, attention_mask, **kwargs)


AttentionInterface.register(TREE, _tree_attention)


class CompletionLogProbs(NextTokenLoss):
    """The base of the alignment losses. `tokens/trees.py` explains a batch's tensors."""

    def __init__(
        self, model: PreTrainedModel, longest_row: int, temperature: float, with_dropout: bool
    ) -> None:
        super().__init__(model, longest_row)
        self.temperature, self._with_dropout = temperature, with_dropout
        if self.head_loss:
            scale, cap = self.head_loss.transform
            transform = LogitTransform(scale / temperature, cap and cap / temperature)
            self.head_loss = HeadLogProbs(model.get_output_embeddings(), transform=transform)
        self.shares_prefixes = self.builds_masks and self.packs_examples and self._try_tree()
        self.use_variable_length(False)

    def layout(self, groups: Sequence[Completions], multiple: int = 1) -> dict[str, Ints]:
        return (as_tree if self.shares_prefixes else as_padded_rows)(groups, multiple)

    def train(self, mode: bool = True) -> "CompletionLogProbs":
        """The model's own dropout stays off unless it was asked for: samples were drawn without."""
        super().train(mode)
        if not self._with_dropout:
            for name, module in self.model.named_modules():
                module.training = mode and "lora_dropout" in name
        return self

    def use_variable_length(self, wanted: bool) -> None:
        """A tree has its own attention, and padded rows need none."""
        if self.builds_masks:
            self.model.set_attn_implementation(TREE if self.shares_prefixes else attention.UNMASKED)

    def log_probs(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor | float]:
        """Of each token of each output; and a mixture of experts' load-balancing loss, or 0."""
        ids, picks, targets = batch["ids"], batch["picks"], batch["targets"]
        outputs = self._run_tree(batch) if "ends" in batch else self._run(ids, None)
        features = self._features(outputs).flatten(0, 1).index_select(0, picks)
        if self.head_loss:
            distinct = self.head_loss(features, targets)
        else:
            logits = features.float() / self.temperature
            distinct = -nn.functional.cross_entropy(logits, targets, reduction="none")
        balancing: Tensor | float = 0.0
        if self._balancing_loss and self.training and len(picks):
            if "ends" in batch:
                is_real = torch.arange(ids.numel(), device=ids.device).view_as(ids) <= picks[-1]
            else:
                is_real = real_tokens(ids, picks - 1)
            extra = self._balancing_loss(outputs.router_logits, is_real)
            balancing = extra - extra.detach()  # it steers the routers, but is not reported
        return distinct.index_select(0, batch["tokens"]), balancing

    def _run_tree(self, batch: dict[str, Tensor]) -> Any:
        ids, ancestors = batch["ids"], batch["ancestors"]
        own = torch.arange(ids.numel(), device=ids.device).view_as(ids)
        queries, keys = own[:, None, :, None], torch.cat([ancestors, own], 1)[:, None, None]
        return (self.model.base_model if self.head_loss else self.model)(
            input_ids=ids,
            position_ids=batch["positions"],
            attention_mask=(keys <= queries) & (queries < batch["ends"][keys]),
            ancestors=ancestors,
            use_cache=False,
        )

    @torch.no_grad()
    def _try_tree(self) -> bool:
        """Whether tokens come out as in padded rows, and other branches change nothing at all."""
        generator = torch.Generator().manual_seed(0)
        prompt, *endings = torch.randint(5, 64, (4, 6), generator=generator).tolist()

        def last_output(is_tree: bool, neighbour: list[int]) -> Tensor:
            group = Completions(prompt, [[4, *neighbour], endings[2]])
            arrays = (as_tree if is_tree else as_padded_rows)([group])
            batch = {name: torch.from_numpy(x).to(self.model.device) for name, x in arrays.items()}
            self.model.set_attn_implementation(TREE if is_tree else attention.UNMASKED)
            outputs = self._run_tree(batch) if is_tree else self._run(batch["ids"], None)
            picks = batch["picks"][batch["tokens"][-len(endings[2]) :]]
            return self._features(outputs).flatten(0, 1)[picks]

        try:
            first, second = (last_output(True, neighbour) for neighbour in endings[:2])
        except (TypeError, ValueError, RuntimeError):  # its layers do not pass `ancestors` on
            return False
        rounding = 1e-3 if first.dtype == torch.float32 else 0.1
        return agrees(first, second) and agrees(first, last_output(False, endings[0]), rounding)
