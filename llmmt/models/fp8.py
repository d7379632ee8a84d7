"""FP8 with delayed scaling: each update's scales follow from the values of the updates before it.

A scale that is known ahead lets the cast fuse into the kernel that makes the tensor. One taken
from the tensor itself needs a pass over it first.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from llmmt.models.linear import GRADIENTS, VALUES, FastLinear, Fp8Scales, cast_weight

Peaks = NDArray[np.float64]
"""For each layer, its largest input and its output's largest gradient, for a loss of weight 1."""

# Where a peak is scaled to. What lies above is headroom; gradients vary more, and have more range.
_TARGETS = np.array([torch.finfo(VALUES).max / 2, torch.finfo(GRADIENTS).max / 16])
_DECAY = 0.98  # of a remembered peak, each update


def fits_fp8(layer: FastLinear) -> bool:
    return not (layer.in_features % 16 or layer.out_features % 16)


class Fp8Scaling:
    def __init__(self, layers: Sequence[FastLinear], keep_weights: bool, compiled: bool) -> None:
        self._layers, self._keeps_weights = layers, keep_weights
        self._cast = torch.compile(cast_weight, dynamic=True) if compiled else cast_weight
        self.peaks: Peaks = np.ones((len(layers), 2))
        self._loss_weight = 1.0
        device = layers[0].weight.device
        self._seen = torch.zeros(len(layers), 2, device=device)
        # A row of 16 bytes for the two scales, and one for each inverse: kernels need alignment.
        self._table = torch.ones(len(layers), 3, 4, device=device)
        self._scales = [
            Fp8Scales(
                rows[0, :2].detach().requires_grad_(), rows[1, 0].detach(), rows[2, 0].detach()
            )
            for rows in self._table
        ]

    def calibrate(self, forward_and_backward: Callable[[], Any]) -> None:
        """Take the first peaks from a pass without FP8."""

        def note(number: int, column: int, values: Tensor) -> None:
            self._seen[number, column].clamp_(min=values.detach().abs().amax())

        def watch(number: int, _layer: Any, inputs: tuple[Tensor], output: Tensor) -> None:
            note(number, 0, inputs[0])
            if output.requires_grad:
                output.register_hook(partial(note, number, 1))

        self._seen.zero_()
        with ExitStack() as hooks, torch.compiler.set_stance("force_eager"):
            for number, layer in enumerate(self._layers):
                layer.fp8_scales = None
                hooks.enter_context(layer.register_forward_hook(partial(watch, number)))
            forward_and_backward()
        seen = self._seen.double().cpu().numpy()
        self.peaks = np.where(seen > 0, seen, 1)

    def begin_update(self, loss_weight: float) -> None:
        """Set the scales, and cast the weights. Each pass's loss is multiplied by `loss_weight`."""
        self._loss_weight = loss_weight
        # Powers of two, so that scaling itself rounds nothing.
        exponents = np.floor(np.log2(_TARGETS / (self.peaks * [1, loss_weight]))).clip(-60, 60)
        table = np.ones(self._table.shape, np.float32)
        table[:, 0, :2], table[:, 1:, 0] = 2**exponents, 2**-exponents
        self._table.copy_(torch.from_numpy(table), non_blocking=True)
        self._seen.zero_()
        for layer, scales in zip(self._layers, self._scales, strict=True):
            layer.fp8_scales, scales.scales.grad = scales, None
            if self._keeps_weights and (layer.weight.requires_grad or layer.fp8_weight is None):
                layer.fp8_weight = self._cast(layer.weight.detach())

    def end_pass(self) -> None:
        """Collect the peaks, which the backward pass has left as the scales' gradients."""
        found = []
        for scales, *_ in self._scales:
            found.append(torch.zeros_like(scales) if scales.grad is None else scales.grad)
            scales.grad = None
        self._seen.clamp_(min=torch.stack(found))

    def end_update(self, gather: Callable[[Peaks], list[Peaks]]) -> None:
        """`gather` gives every rank's peaks, so that all ranks keep the same scales."""
        seen = np.max(gather(self._seen.double().cpu().numpy()), axis=0) / [1, self._loss_weight]
        self.peaks = np.where(seen > 0, np.maximum(seen, _DECAY * self.peaks), self.peaks)
