"""The engine for one device."""

from functools import partial

import torch
from torch import Tensor, nn

from llmmt.train.engines.base import Slot, adamw_arguments, allocate_moments, trainable
from llmmt.train.settings import TrainSettings


class SingleDeviceEngine:
    """Plain PyTorch. A bf16 parameter has an fp32 master, in which its gradients are summed."""

    def __init__(self, objective: nn.Module, settings: TrainSettings) -> None:
        self._objective, self._clip = objective, settings.clip
        self._masters: dict[Tensor, Tensor] = {
            p: p if p.dtype == torch.float32 else p.detach().float()
            for p in trainable(objective).values()
        }
        self._rounded = {p: master for p, master in self._masters.items() if p is not master}
        self._small: list[Tensor] = [
            p
            for name, p in trainable(objective).items()
            if p in self._rounded and (p.ndim < 2 or "lora_" in name)
        ]
        sizes = [p.numel() for p in self._small]
        self._small_sums = torch.zeros(sum(sizes), device=next(iter(self._masters)).device)
        for parameter, part in zip(self._small, self._small_sums.split(sizes), strict=True):
            self._rounded[parameter].grad = part.view_as(parameter)
        for parameter, master in self._rounded.items():
            if master.grad is None:
                master.grad = torch.zeros_like(master)
                parameter.register_post_accumulate_grad_hook(partial(_move_gradient, master.grad))
        arguments = adamw_arguments(objective, settings, self._masters.__getitem__)
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(**arguments, fused=True)
        allocate_moments(self.optimizer)

    def gradient_sum(self, parameter: nn.Parameter) -> Tensor:
        """Where a bf16 parameter's gradients are summed. It stays the same tensor."""
        total = self._rounded[parameter].grad
        assert total is not None
        return total

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        return self._objective(**batch)

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        if self._small:  # a few kernels for all of them, rather than one each
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._small]
            self._small_sums += torch.cat([gradient.flatten() for gradient in gradients])
            for parameter in self._small:
                parameter.grad = None

    @torch.no_grad()
    def step(self) -> Tensor:
        masters = list(self._masters.values())
        for master in masters:
            if master.grad is None:  # unused this time; ZeRO too gives it a zero gradient
                master.grad = torch.zeros_like(master)
        norm = nn.utils.clip_grad_norm_(masters, self._clip or float("inf"))
        self.optimizer.step()
        self.discard_gradients()
        if self._rounded:
            torch._foreach_copy_(list(self._rounded), list(self._rounded.values()))
        return norm

    def discard_gradients(self) -> None:
        for parameter in self._masters:
            parameter.grad = None
        if self._rounded:
            self.optimizer.zero_grad(set_to_none=False)

    def read(self, parameter: nn.Parameter, slot: Slot) -> Tensor:
        master = self._masters[parameter]
        return master.detach() if slot == "weight" else self.optimizer.state[master][slot]

    def shard(self, parameter: nn.Parameter, slot: Slot) -> tuple[int, Tensor]:
        return 0, self.read(parameter, slot).flatten()

    def write(self, parameter: nn.Parameter, slot: Slot, value: Tensor) -> None:
        self.read(parameter, slot).copy_(value)


def _move_gradient(total: Tensor, parameter: Tensor) -> None:
    """Freed at once, so that the bf16 gradients of a whole model never exist together."""
    if parameter.grad is not None:  # None if the layer has added it to the sum itself
        total += parameter.grad
        parameter.grad = None
