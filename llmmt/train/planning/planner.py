"""Fitting a job to its hardware: the micro-batch, recomputation and, last, offloading.

Memory and time are estimates from the model's shape; docs/training.md gives the formulas.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from llmmt.models.head_loss import slice_tokens
from llmmt.models.size import ModelSize
from llmmt.runtime.errors import LlmmtError
from llmmt.train.engines.zero_config import offloads, read_zero_config
from llmmt.train.planning.hardware import GIB, Hardware
from llmmt.train.planning.plan import Plan, Workload
from llmmt.train.settings import FitSettings

_COMFORTABLE = 0.965  # of the memory: a little speed is not worth resting on the estimate
_EAGER_ACTIVATIONS = 1.5  # without compiling, every intermediate result is kept
_SHARE_OF_PEAK = 0.5
_FP8_GAIN = 1.2
_HOST_BYTES_A_SECOND = 10e9
# A pass of this many activations (tokens x width) reaches half of a GPU's rate.
_HALF_RATE_ACTIVATIONS = 4e5
_CPU_TOKENS = 2048  # more in one pass only spills out of the cache


@dataclass(frozen=True)
class Planner:
    shape: ModelSize
    work: Workload
    hardware: Hardware
    settings: FitSettings

    @property
    def value_bytes(self) -> int:
        precision = self.settings.precision
        return 2 if precision == "bf16" or (precision == "auto" and self.hardware.has_bf16) else 4

    def choose(self, trust_overrides: bool = True) -> Plan:
        """The fastest plan that fits. What the user has set is taken as it is."""
        fp8_kernels = self.settings.fp8 and self.hardware.is_gpu
        if fp8_kernels and not self.hardware.card.has_fp8:
            raise LlmmtError(f"{self.hardware.name} has no FP8. Leave --fp8 out.")
        if fp8_kernels and self.work.has_fixed_rows and self.work.length % 16:
            raise LlmmtError("--fp8 needs rows whose --length is a multiple of 16. Pack again.")
        if plan := self._fastest_that_fits():
            return plan
        leanest = min(self._candidates(), key=lambda plan: plan.peak)
        if trust_overrides and self.settings.micro_batch and self.settings.recompute is not None:
            return leanest  # estimates must not overrule a user who has tried it
        raise LlmmtError(
            f"This job cannot fit: it needs about {leanest.peak / GIB:.1f} GiB on each device at "
            f"the least, and {leanest.devices} offers {leanest.available / GIB:.1f}. "
            f"It would fit with: {'; or '.join(self._remedies(leanest))}."
        )

    def _fastest_that_fits(self) -> Plan | None:
        fitting = [plan for plan in self._candidates() if plan.peak <= plan.available]

        def cost(plan: Plan) -> tuple[bool, bool, float]:
            return plan.offload, plan.peak > _COMFORTABLE * plan.available, plan.seconds

        return min(fitting, key=cost, default=None)

    def _remedies(self, leanest: Plan) -> Iterator[str]:
        def fits(**changes: Any) -> bool:
            return replace(self, **changes)._fastest_that_fits() is not None

        free = {"micro_batch": None, "recompute": None, "offload": None}
        if fits(settings=self.settings.model_copy(update=free)):
            yield "--micro-batch, --recompute and --offload left unset"
        if fits(settings=self.settings.model_copy(update={"deepspeed": "zero3"})):
            yield "--deepspeed zero3"
        for count in (2, 4, 8, 16, 32, 64):
            if count > self.hardware.count and fits(hardware=self.hardware.times(count)):
                yield f"{count} such devices"
                break
        small = self.shape.trainable // 500
        if self.shape.trainable == self.shape.parameters and fits(
            shape=replace(self.shape, trainable=small, largest_parameter=small // 10)
        ):
            yield "LoRA fine-tuning (llmmt sft --method lora)"
        yield f"devices of {math.ceil(leanest.peak / GIB / 0.97)} GB"

    def _candidates(self) -> Iterator[Plan]:
        settings, blocks = self.settings, self.shape.blocks
        each = math.ceil(self.work.batch_size / self.hardware.count)
        most = settings.micro_batch or each
        if not self.hardware.is_gpu and not settings.micro_batch:
            most = max(1, _CPU_TOKENS // self.work.length)
        sizes = {math.ceil(each / passes) for passes in range(math.ceil(each / most), each + 1)}
        recomputes = range(blocks + 1) if settings.recompute is None else [settings.recompute]
        for config in self._zero_configs():
            for size in [max(sizes)] if settings.micro_batch else sorted(sizes):
                for recompute in recomputes:
                    yield self._estimate(
                        config, size, math.ceil(each / size), min(recompute, blocks)
                    )

    def _zero_configs(self) -> Iterator[dict[str, Any] | None]:
        settings = self.settings
        config = read_zero_config(settings.deepspeed or "zero2")
        if offloads(config) and settings.offload is False:
            raise LlmmtError(f"{settings.deepspeed} offloads, against --no-offload. Drop one.")
        if offloads(config):
            yield config
            return
        if not settings.offload:
            yield config if settings.deepspeed or self.hardware.launched else None
        if settings.offload or (settings.offload is None and self.hardware.is_gpu):
            offloading = read_zero_config("zero2-offload")["zero_optimization"]["offload_optimizer"]
            zero = config["zero_optimization"] | {"offload_optimizer": offloading}
            yield config | {"zero_optimization": zero}

    def _estimate(
        self, config: dict[str, Any] | None, size: int, passes: int, recompute: int
    ) -> Plan:
        zero = config["zero_optimization"] if config else {"stage": 0}
        offload = config is not None and offloads(config)
        compiled = self.settings.compile
        if compiled is None:  # ZeRO-3's hooks would break every block's graph into scraps
            compiled = self.hardware.is_gpu and zero["stage"] != 3
        tokens = max(size * self.work.length, self.work.longest)
        sent = self._sent_each_pass(zero["stage"])
        return Plan(
            devices=f"{self.hardware.count} x {self.hardware.name}",
            micro_batch=size,
            passes=passes,
            recompute=recompute,
            blocks=self.shape.blocks,
            offload=offload,
            compile=compiled,
            zero_config=config,
            memory=self._state_memory(zero, offload)
            | self._pass_memory(tokens, recompute, compiled),
            available=self.hardware.memory,
            host_memory=16 * self.shape.trainable * offload,
            # After the step, ZeRO-2 sends each shard of the new weights to the other ranks.
            exchanged=sent * (passes + (zero["stage"] == 2)),
            seconds=passes * self._pass_seconds(size * self.work.length, recompute, sent)
            + offload * 16 * self.shape.trainable / self.hardware.count / _HOST_BYTES_A_SECOND,
        )

    def _state_memory(self, zero: dict[str, Any], offload: bool) -> dict[str, float]:
        shape, value, shards = self.shape, self.value_bytes, self.hardware.count
        weights: float = value * shape.parameters
        if zero["stage"] == 3:
            gathered = min(shape.parameters, zero.get("stage3_max_live_parameters", 1e9))
            weights = weights / shards + value * gathered
        master = 4 if zero["stage"] or value == 2 else 0
        bucket = min(zero.get("reduce_bucket_size", 5e8), shape.trainable) if zero["stage"] else 0
        return {
            "weights": weights,
            "gradients": 4 * shape.trainable / shards,
            "optimizer": 0 if offload else (master + 8) * shape.trainable / shards,
            # Two buckets being filled and one in flight.
            "exchange buffers": 3 * value * bucket,
        }

    def _pass_memory(self, tokens: int, recompute: int, compiled: bool) -> dict[str, float]:
        shape, value = self.shape, self.value_bytes
        block = tokens * shape.block_activations * value * (1 if compiled else _EAGER_ACTIVATIONS)
        inputs = tokens * shape.width * value
        in_a_slice = slice_tokens("cuda" if self.hardware.is_gpu else "cpu", shape.vocabulary)
        logits = min(tokens, in_a_slice) * shape.vocabulary
        head_gradient = (4 + value) * min(shape.vocabulary * shape.width, shape.largest_parameter)
        loss = logits * (2 * value + (0 if compiled else 8)) + head_gradient + 4 * inputs
        return {
            "activations": (shape.blocks - recompute) * block + recompute * inputs,
            # The loss is done with before the backward pass rebuilds a block and its gradients.
            "working": max(loss, block * (1.5 if recompute else 0.5)),
        }

    def _sent_each_pass(self, stage: int) -> float:
        others = 1 - 1 / self.hardware.count
        gathered = 2 * self.shape.parameters if stage == 3 else 0
        return self.value_bytes * (self.shape.trainable + gathered) * others

    def _pass_seconds(self, tokens: int, recompute: int, sent: float) -> float:
        shape, card, length = self.shape, self.hardware.card, self.work.length
        again = shape.block_flops(length) * recompute / max(1, shape.blocks)
        rate = card.teraflops * 1e12 * _SHARE_OF_PEAK * (_FP8_GAIN if self.settings.fp8 else 1)
        idle_tokens = _HALF_RATE_ACTIVATIONS / shape.width
        computing = (tokens + idle_tokens) * (shape.flops(length) + again) / rate
        # A rank receives as much as it sends. About half of the backward pass can hide that.
        exchanging = 2 * sent / (card.link_gigabytes * 1e9)
        return computing + max(exchanging - computing / 3, exchanging / 10)
