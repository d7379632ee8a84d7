"""The load-balancing loss of a mixture of experts."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from llmmt.runtime.errors import LlmmtError

BalancingLoss = Callable[[Any, Tensor], Tensor]
"""From the routers' logits and a mask of the real tokens, the weighted loss for one token."""


def balancing_loss(model: Any, outputs: Any, ids: Tensor) -> BalancingLoss | None:
    """The loss that the model's own forward pass adds, if it gave one in `outputs` for `ids`.

    It is the model's own function, called apart so that padding can be left out.
    """
    if not isinstance(getattr(outputs, "aux_loss", None), Tensor):
        return None

    def weighted(router_logits: Any, is_real: Tensor) -> Tensor:
        module: Any = inspect.getmodule(model)
        experts = (model.num_experts, model.num_experts_per_tok)
        weight = getattr(model, "aux_loss_coef", None) or model.router_aux_loss_coef
        return weight * module.load_balancing_loss_func(
            router_logits, *experts, attention_mask=is_real
        )

    try:
        weighted(outputs.router_logits, torch.ones_like(ids))
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise LlmmtError(
            f"llmmt cannot compute the load-balancing loss of {type(model).__name__}. To train "
            "without it, set output_router_logits to false in the model's config.json."
        ) from None
    return weighted


def real_tokens(ids: Tensor, picks: Tensor) -> Tensor:
    """1 for each token, and 0 for the padding that follows a row's last target."""
    is_target = torch.zeros_like(ids).flatten().index_fill_(0, picks + 1, 1).view_as(ids)
    return is_target.flip(1).cummax(1).values.flip(1)
