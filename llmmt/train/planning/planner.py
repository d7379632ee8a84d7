"""Fitting a job to its hardware: the micro-batch, recomputation and, last, offloading."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from llmmt.models.size import ModelSize
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say
from llmmt.train.engines.zero_config import offloads, read_zero_config
from llmmt.train.planning.costs import Choice, CostModel, ZeroConfig
from llmmt.train.planning.hardware import GIB, USABLE, Hardware
from llmmt.train.planning.plan import Plan, Workload
from llmmt.train.settings import FitSettings, TrainSettings

# A plan that takes more than this share of the memory must be this much faster to be chosen.
_COMFORTABLE, _WORTH_THE_RISK = 0.965, 1.03
_CPU_TOKENS = 2048  # a larger pass no longer fits the CPU's cache
# Each fallback keeps this share of what the chosen plan takes beyond the leanest.
_FALLBACK_SHARES = (0.6, 0.25, 0)


@dataclass(frozen=True)
class Planner:
    shape: ModelSize
    work: Workload
    hardware: Hardware
    settings: FitSettings

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.shape, self.work, self.hardware, self.settings)

    def choose(self, trust_overrides: bool = True) -> Plan:
        """The fastest plan that fits. What the user has set is taken as it is."""
        self._check_settings()
        if self.hardware.compile_problem and self.settings.compile is None:
            say(f"Blocks are not compiled, so training is slower. {self.hardware.compile_problem}")
        plan = self._fastest_that_fits()
        if not plan and trust_overrides and self._is_overridden:
            # Estimates must not overrule a user who has tried it.
            plan = min(self._within_host_memory, key=lambda plan: plan.peak, default=None)
        if not plan:
            raise LlmmtError(
                f"This job cannot fit: {self._shortfall()}. "
                f"It would fit with: {'; or '.join(self._remedies())}."
            )
        return plan.model_copy(update={"fallbacks": self._fallbacks(plan)})

    @property
    def _is_overridden(self) -> bool:
        return bool(self.settings.micro_batch) and self.settings.recompute is not None

    def _check_settings(self) -> None:
        settings = self.settings
        if settings.fp8 and self.hardware.is_gpu and not self.hardware.card.has_fp8:
            raise LlmmtError(f"{self.hardware.name} has no FP8. Leave --fp8 out.")
        is_uneven = self.work.has_fixed_rows and self.work.length % 16
        if settings.fp8 and self.hardware.is_gpu and is_uneven:
            raise LlmmtError("--fp8 needs rows whose --length is a multiple of 16. Pack again.")
        if settings.fp8 and self.shape.quantized:
            raise LlmmtError("--fp8 does not work on 4-bit weights. Leave it out.")
        stage = read_zero_config(settings.deepspeed or "zero2")["zero_optimization"]["stage"]
        if stage == 3 and self._needs_whole_weights:
            raise LlmmtError(
                f"{self._needs_whole_weights} needs whole matrices, which ZeRO-3 does not keep. "
                "Use zero2."
            )

    @property
    def _needs_whole_weights(self) -> str | None:
        """The feature of this job that rules ZeRO-3 out."""
        if isinstance(self.settings, TrainSettings) and self.settings.optimizer == "muon":
            return "Muon"
        if self.shape.quantized:
            return "QLoRA"
        return "An adapter on the embeddings" if self.shape.adapted_embeddings else None

    def _fastest_that_fits(self) -> Plan | None:
        def cost(plan: Plan) -> tuple[bool, float]:
            is_tight = plan.peak > _COMFORTABLE * plan.available
            return plan.offload, plan.seconds * (_WORTH_THE_RISK if is_tight else 1)

        fitting = [plan for plan in self._within_host_memory if plan.peak <= plan.available]
        return min(fitting, key=cost, default=None)

    def _fallbacks(self, chosen: Plan) -> list[Plan]:
        alike = [plan for plan in self._within_host_memory if plan.offload == chosen.offload]
        least = min(plan.peak for plan in alike)
        limits = [least + share * (chosen.peak - least) for share in _FALLBACK_SHARES]
        steps = [min((p for p in alike if p.peak <= x), key=lambda p: p.seconds) for x in limits]
        ladder = [chosen]
        for plan in [*steps, min(self._within_host_memory, key=lambda plan: plan.peak)]:
            if plan.peak < ladder[-1].peak and plan.summary != ladder[-1].summary:
                ladder.append(plan)
        return ladder[1:]

    def _shortfall(self) -> str:
        reasons = []
        if self._within_host_memory:
            leanest = min(self._within_host_memory, key=lambda plan: plan.peak)
            reasons.append(
                f"it needs about {leanest.peak / GIB:.1f} GiB on each device at the least, and "
                f"{leanest.devices} offers {leanest.available / GIB:.1f}"
            )
        host_memory = max(plan.host_memory for plan in self._candidates)
        if host_memory > self.hardware.host_memory:
            reasons.append(
                f"offloading the optimizer needs {host_memory / GIB:.1f} GiB of host memory on "
                f"each node, where {self.hardware.host_memory / GIB:.1f} are free"
            )
        return "; ".join(reasons)

    def _remedies(self) -> Iterator[str]:
        def fits(**changes: Any) -> bool:
            return replace(self, **changes)._fastest_that_fits() is not None

        settings, shape = self.settings, self.shape
        free = {"micro_batch": None, "recompute": None, "offload": None}
        if fits(settings=settings.model_copy(update=free)):
            yield "--micro-batch, --recompute and --offload left unset"
        unlimited = replace(self.hardware, host_memory=math.inf)
        if roomy := replace(self, hardware=unlimited)._fastest_that_fits():
            yield f"{math.ceil(roomy.host_memory / GIB)} GiB of free host memory"
        zero3 = settings.model_copy(update={"deepspeed": "zero3"})
        if not self._needs_whole_weights and fits(settings=zero3):
            yield "--deepspeed zero3"
        for count in (2, 4, 8, 16, 32, 64):
            if count > self.hardware.count and fits(hardware=self.hardware.times(count)):
                yield f"{count} such devices"
                break
        small = min(shape.trainable, shape.parameters // 200)
        adapted = replace(shape, trainable=small, largest_parameter=small // 10)
        option = "--tune" if hasattr(settings, "tune") else "--method"
        if shape.trainable == shape.parameters and fits(shape=adapted):
            yield f"LoRA ({option} lora)"
        elif not shape.quantized and fits(shape=replace(adapted, quantized=shape.block_weights)):
            yield f"QLoRA ({option} qlora)"
        if self._within_host_memory:
            least = min(plan.peak for plan in self._within_host_memory)
            yield f"devices of {math.ceil(least / GIB / USABLE)} GB"

    @cached_property
    def _within_host_memory(self) -> list[Plan]:
        return [plan for plan in self._candidates if plan.host_memory <= self.hardware.host_memory]

    @cached_property
    def _candidates(self) -> list[Plan]:
        return [self.costs.estimate(choice) for choice in self._choices()]

    def _choices(self) -> Iterator[Choice]:
        settings, hardware, blocks = self.settings, self.hardware, self.shape.blocks
        each = math.ceil(self.work.batch_size / hardware.count)
        most = settings.micro_batch or each
        if not hardware.is_gpu and not settings.micro_batch:
            most = max(1, _CPU_TOKENS // self.work.length)
        sizes = {math.ceil(each / passes) for passes in range(math.ceil(each / most), each + 1)}
        sizes = {max(sizes)} if settings.micro_batch else sizes
        counts = (
            range(blocks + 1) if settings.recompute is None else [min(settings.recompute, blocks)]
        )
        for config in self._zero_configs():
            shards_weights = config is not None and config["zero_optimization"]["stage"] == 3
            compiled = settings.compile
            if compiled is None:  # ZeRO-3's hooks would break every block's graph at each layer
                compiled = hardware.is_gpu and not shards_weights and not hardware.compile_problem
            # Uncompiled, selective recomputation passes every operation through Python.
            selectives = (False, True) if compiled and not shards_weights else (False,)
            keeps = (True, False) if settings.fp8 and not shards_weights else (False,)
            for size, count, selective, keep in product(sorted(sizes), counts, selectives, keeps):
                if not (selective and count == blocks):
                    passes = math.ceil(each / size)
                    yield Choice(config, size, passes, count, selective, compiled, keep)

    def _zero_configs(self) -> Iterator[ZeroConfig | None]:
        settings = self.settings
        config = read_zero_config(settings.deepspeed or "zero2")
        if offloads(config) and settings.offload is False:
            raise LlmmtError(f"{settings.deepspeed} offloads, against --no-offload. Drop one.")
        if offloads(config):
            yield config
            return
        if not settings.offload:
            yield config if settings.deepspeed or self.hardware.launched else None
        may_choose = settings.offload is None and self.hardware.is_gpu and not self._is_overridden
        if settings.offload or may_choose:
            offloading = read_zero_config("zero2-offload")["zero_optimization"]["offload_optimizer"]
            zero = config["zero_optimization"] | {"offload_optimizer": offloading}
            yield config | {"zero_optimization": zero}
