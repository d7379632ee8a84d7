"""What the training loop asks of an engine, and the optimizer settings that engines share."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, get_args

import torch
from torch import Tensor, nn

from llmmt.models.fast import blocks_of
from llmmt.train.settings import TrainSettings

Slot = Literal["weight", "exp_avg", "exp_avg_sq"]
SLOTS: tuple[Slot, ...] = get_args(Slot)
"""The fp32 tensors that an engine keeps for each trainable parameter."""
_MUON_MOMENTUM = 0.95


class TrainingEngine(Protocol):
    optimizer: torch.optim.Optimizer

    def loss(self, batch: dict[str, Tensor]) -> Tensor: ...

    def backward(self, loss: Tensor) -> None:
        """Add this loss's gradient to the sum over all passes and ranks."""

    def step(self) -> Tensor:
        """Clip, update, and return the gradient's norm before clipping."""

    def read(self, parameter: nn.Parameter, slot: Slot) -> Tensor:
        """Gather the whole tensor. A collective: every rank must call it, in the same order."""

    def shard(self, parameter: nn.Parameter, slot: Slot) -> tuple[int, Tensor]:
        """This rank's part of the flattened tensor, and its offset. Needs no communication."""

    def write(self, parameter: nn.Parameter, slot: Slot, value: Tensor) -> None:
        """Take this rank's part of a whole tensor. A weight reaches the model at the next step."""


def trainable(objective: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in objective.named_parameters() if p.requires_grad}


def muon_matrices(objective: nn.Module, settings: TrainSettings) -> list[nn.Parameter]:
    blocks = blocks_of(objective) if settings.optimizer == "muon" else []
    return [p for block in blocks for p in block.parameters() if p.ndim > 1 and p.requires_grad]


def adamw_arguments(
    objective: nn.Module, settings: TrainSettings, master: Callable[[Tensor], Tensor] = lambda p: p
) -> dict[str, Any]:
    for_muon = dict.fromkeys(muon_matrices(objective, settings))
    others = [p for p in trainable(objective).values() if p not in for_muon]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in others if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        {
            "params": list(for_muon),
            "betas": (_MUON_MOMENTUM, settings.beta2),
            "only_momentum": True,
        },
    ]
    groups = [group | {"params": list(map(master, group["params"]))} for group in groups]
    return {
        "params": [group for group in groups if group["params"]],
        "lr": settings.learning_rate,
        "betas": (settings.beta1, settings.beta2),
        "eps": settings.epsilon,
    }


def allocate_moments(optimizer: torch.optim.Optimizer) -> None:
    """Make AdamW's state now. Left to the first step, it could run out of memory half way."""
    for param_group in optimizer.param_groups:
        for weight in param_group["params"]:
            step = torch.zeros((), device=weight.device) if param_group.get("fused") else 0
            moments = {slot: torch.zeros_like(weight) for slot in ("exp_avg", "exp_avg_sq")}
            optimizer.state[weight] = {"step": step, **moments}
