"""The engine for one device."""

from functools import partial

import torch
from torch import Tensor, nn

from llmmt.train.engines.base import Slot, adamw_arguments, trainable
from llmmt.train.settings import TrainSettings


class SingleDeviceEngine:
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

    def shard(self, parameter: nn.Parameter, slot: Slot) -> tuple[int, Tensor]:
        return 0, self.read(parameter, slot).flatten()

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
