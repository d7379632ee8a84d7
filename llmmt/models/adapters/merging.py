"""Merging an adapter into its model, one layer at a time and in fp32."""

from collections.abc import Iterator
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import AuxiliaryTrainingWrapper
from torch import Tensor, nn
from transformers import PreTrainedModel

# Of an adapter's change to a matrix. Rounding to bf16 drops every change under half a step.
_LEAST_SHARE_KEPT = 0.99


@torch.no_grad()
def merge(adapted: Any, dtype: torch.dtype, only_if_lossless: bool = False) -> PreTrainedModel:
    """The model inside PEFT's wrapper, with the adapter added to its weights.

    With `only_if_lossless`, a layer keeps its adapter beside it if its weights are quantized, or if
    rounding the sum to `dtype` would undo part of the training.
    """
    model = adapted.get_base_model()
    was_tied = getattr(model.config, "tie_word_embeddings", False)
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    rounds = only_if_lossless and dtype != torch.float32
    for path, layer in list(_adapted_layers(model)):
        if isinstance(layer, AuxiliaryTrainingWrapper):  # a trained copy, or trained rows
            layer = layer.unload_and_optionally_merge_module(True, False, None)
        elif not (_is_quantized(layer) or (rounds and layer in ends)):
            if was_tied and layer in ends:  # or the change would reach the other end too
                base = layer.get_base_layer()
                base.weight = nn.Parameter(base.weight.clone())
            layer = _merged(layer, rounds)
        model.set_submodule(path, layer.to(dtype))
    del model.peft_config
    if was_tied:
        embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
        model.config.tie_word_embeddings = embeddings.weight is head.weight
    return model.eval()


def _adapted_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, child in module.named_children():
        if isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
            yield f"{prefix}{name}", child
        else:
            yield from _adapted_layers(child, f"{prefix}{name}.")


def _is_quantized(layer: Any) -> bool:
    weights = layer.get_base_layer().parameters()
    return any(not w.is_floating_point() or w.element_size() == 1 for w in weights)


def _merged(layer: Any, may_stay: bool) -> nn.Module:
    """The plain layer with the adapter in its weights, or `layer` as it was."""
    base = layer.get_base_layer()
    before = base.weight.data if may_stay and isinstance(base, nn.Linear) else None
    base.float()
    # The adapters of a mixture's experts wrap each other, one for each stacked weight.
    for adapter in (module for module in layer.modules() if isinstance(module, BaseTunerLayer)):
        adapter.merge()
    if before is None or _survives_rounding(before, base.weight):
        return base
    layer.unmerge()
    base.weight.data = before
    return layer


def _survives_rounding(before: Tensor, after: Tensor) -> bool:
    change = after - before
    kept = after.to(before.dtype).float().sub_(before).mul_(change).sum()
    return bool(kept >= _LEAST_SHARE_KEPT * change.square_().sum())
