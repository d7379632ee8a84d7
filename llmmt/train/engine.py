"""What the loop asks of an engine, and the engine for one device."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Protocol, get_args

import torch
from torch import Tensor, nn

from llmmt.models.fast import blocks_of
from llmmt.train.settings import TrainSettings

Slot = Literal["weight", "exp_avg", "exp_avg_sq"]
SLOTS: tuple[Slot, ...] = get_args(Slot)
"""The fp32 tensors that an engine keeps for each trainable parameter."""
_MUON_MOMENTUM = 0.95


class Engine(Protocol):
    optimizer: torch.optim.Optimizer

    def loss(self, batch: dict[str, Tensor]) -> Tensor: ...

    def backward(self, loss: Tensor) -> None:
        """Add this loss's gradient to the sum over all passes and ranks."""

    def step(self) -> Tensor:
        """Clip, update, and return the gradient's norm before clipping."""

    def read(self, parameter: nn.Parameter, slot: Slot) -> Tensor:
        """The whole tensor. Every rank must ask, in the same order."""

    def write(self, parameter: nn.Parameter, slot: Slot, value: Tensor) -> None:
        """A written weight reaches the model with the next step."""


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


class SingleEngine:
    """Plain PyTorch. A bf16 parameter has an fp32 master, in which its gradients are summed."""

    def __init__(self, objective: nn.Module, settings: TrainSettings) -> None:
        self._objective, self._clip = objective, settings.clip
        self._masters: dict[Tensor, Tensor] = {}
        for parameter in trainable(objective).values():
            self._masters[parameter] = parameter
            if parameter.dtype != torch.float32:
                self._masters[parameter] = master = parameter.detach().float()
                parameter.register_post_accumulate_grad_hook(partial(_move_gradient, master))
        self._rounded = {p: master for p, master in self._masters.items() if p is not master}
        arguments = adamw_arguments(objective, settings, self._masters.__getitem__)
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(**arguments, fused=True)

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        return self._objective(**batch)

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    @torch.no_grad()
    def step(self) -> Tensor:
        masters = list(self._masters.values())
        for master in masters:
            if master.grad is None:  # unused this time; ZeRO too gives it a zero gradient
                master.grad = torch.zeros_like(master)
        norm = nn.utils.clip_grad_norm_(masters, self._clip or float("inf"))
        self.optimizer.step()
        self.optimizer.zero_grad()
        if self._rounded:
            torch._foreach_copy_(list(self._rounded), list(self._rounded.values()))
        return norm

    def read(self, parameter: nn.Parameter, slot: Slot) -> Tensor:
        master = self._masters[parameter]
        return master.detach() if slot == "weight" else self.optimizer.state[master][slot]

    def write(self, parameter: nn.Parameter, slot: Slot, value: Tensor) -> None:
        self.read(parameter, slot).copy_(value)


def _move_gradient(master: Tensor, parameter: Tensor) -> None:
    """Freed at once, so that the bf16 gradients of a whole model never exist together."""
    assert parameter.grad is not None
    if master.grad is None:
        master.grad = parameter.grad.float()
    else:
        master.grad += parameter.grad
    parameter.grad = None
