"""The fast path's short cuts: which of them a job wants, and switching each on and off."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor, nn

from llmmt.models.attention import attention_kernels
from llmmt.models.fast import compile_blocks, recompute_blocks
from llmmt.models.fp8 import Fp8Scaling, fits_fp8
from llmmt.models.head_loss import HeadLoss
from llmmt.models.linear import FastLinear, install_fast_layers
from llmmt.models.objective import NextTokenLoss
from llmmt.train.planning.plan import Plan

# An FP8 product cannot add into an fp32 sum. Up to this many tokens a pass, that addition and
# the transposed casts cost more than FP8 saves, so weight gradients stay bf16 products.
_FEW_TOKENS_FOR_FP8 = 4096


class ShortCut(StrEnum):
    SLICED_LOSS = "sliced loss"
    VARIABLE_LENGTH = "variable-length attention"
    CUDNN = "cuDNN attention"
    COMPILED = "compiled blocks"
    FUSED_ACCUMULATION = "fused gradient accumulation"
    FP8 = "FP8"


class FastPath:
    """The switches of one objective."""

    def __init__(self, objective: nn.Module, plan: Plan, varying_shapes: bool) -> None:
        self.objective, self.plan, self._varying_shapes = objective, plan, varying_shapes
        self.head: HeadLoss | None = getattr(objective, "head_loss", None)
        self.on: frozenset[ShortCut] = frozenset()
        self.fp8: Fp8Scaling | None = None
        self._layers = [layer for layer in objective.modules() if isinstance(layer, FastLinear)]

    def wanted(self, sample: dict[str, Tensor], fp8: bool) -> list[ShortCut]:
        """The short cuts that suit this job and device, given one of its micro-batches."""
        objective = self.objective
        trained = [p for p in objective.parameters() if p.requires_grad]
        device = trained[0].device
        is_bf16_gpu = device.type == "cuda" and trained[0].dtype == torch.bfloat16
        capability = torch.cuda.get_device_capability(device) if is_bf16_gpu else (0, 0)
        owns_masks = isinstance(objective, NextTokenLoss) and objective.builds_masks
        is_adapter = any("lora_" in name for name, _ in objective.named_parameters())
        tokens = next(iter(sample.values())).shape[-2:].numel()
        suits = {
            ShortCut.SLICED_LOSS: self.head is not None and self.head.adapted_head is None,
            ShortCut.VARIABLE_LENGTH: capability >= (8, 0) and owns_masks and "bounds" in sample,
            ShortCut.CUDNN: capability >= (9, 0) and not self._varying_shapes,
            ShortCut.COMPILED: self.plan.compile,
            # DeepSpeed must see each gradient, to send it to the rank that sums it.
            ShortCut.FUSED_ACCUMULATION: is_bf16_gpu
            and not (self.plan.zero_config or is_adapter)
            and not (fp8 and tokens > _FEW_TOKENS_FOR_FP8),
            ShortCut.FP8: fp8,
        }
        return [short_cut for short_cut, is_wanted in suits.items() if is_wanted]

    def switch(self, short_cuts: Collection[ShortCut]) -> None:
        """Turn these on and all others off.

        Fused accumulation then needs `sum_gradients_in`, and FP8 needs `fp8.begin_update`.
        """
        objective, plan = self.objective, self.plan
        self.on = on = frozenset(short_cuts)
        if on & {ShortCut.FUSED_ACCUMULATION, ShortCut.FP8}:
            self._layers = install_fast_layers(objective)
        for layer in self._layers:
            layer.gradient_sum = layer.fp8_scales = layer.fp8_weight = None
        self.fp8 = None
        if ShortCut.FP8 in on and (layers := list(filter(fits_fp8, self._layers))):
            self.fp8 = Fp8Scaling(layers, plan.keeps_fp8_weights, ShortCut.COMPILED in on)
        if self.head:
            self.head.is_fused, self.head.gradient_sum = ShortCut.SLICED_LOSS in on, None
            self.head.compile_kernel(ShortCut.COMPILED in on)
        if isinstance(objective, NextTokenLoss):
            objective.use_variable_length(ShortCut.VARIABLE_LENGTH in on)
        self._arrange_blocks()

    def sum_gradients_in(self, sum_of: Callable[[Any], Tensor | None]) -> None:
        """Give each layer with fused accumulation the fp32 tensor to add to."""
        if ShortCut.FUSED_ACCUMULATION in self.on:
            heads: list[Any] = [self.head] if self.head and self.head.is_fused else []
            for layer in self._layers + heads:
                if layer.weight.requires_grad:
                    layer.gradient_sum = sum_of(layer.weight)

    def calibrate_fp8(self, sample: dict[str, Tensor]) -> None:
        """Take FP8's first scales from one plain pass, which leaves no gradients."""
        if self.fp8:
            recompute_blocks(self.objective, self.plan.blocks)
            with self.kernels():
                self.fp8.calibrate(lambda: self.objective(**sample).backward())
            self.objective.zero_grad()
            self._arrange_blocks()

    def kernels(self) -> AbstractContextManager[None]:
        """To be held around every forward and backward pass."""
        return attention_kernels(cudnn_first=ShortCut.CUDNN in self.on)

    def _arrange_blocks(self) -> None:
        plan = self.plan
        if ShortCut.COMPILED in self.on:
            recompute_blocks(self.objective, plan.recompute, plan.selective)
            compile_blocks(self.objective, self._varying_shapes)
        else:  # the selective form would pass every operation through Python
            recompute_blocks(self.objective, plan.blocks if plan.selective else plan.recompute)
