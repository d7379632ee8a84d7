"""One rank's work on a task: making updates, and measuring loss."""

import time
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from llmmt.models.fast import compile_blocks, recompute_blocks
from llmmt.models.onednn import fast_linear_layers
from llmmt.runtime.distributed import ProcessGroup
from llmmt.train.batches import Batches, MicroBatch, Sharding, Update
from llmmt.train.engines.base import TrainingEngine, muon_matrices
from llmmt.train.engines.muon import muon_step
from llmmt.train.engines.single import SingleDeviceEngine
from llmmt.train.planning.plan import Plan
from llmmt.train.settings import TrainSettings


class UpdateResult(NamedTuple):
    loss: float
    """This rank's, summed over its target tokens."""
    gradient_norm: float
    seconds: float


class Worker:
    def __init__(
        self,
        objective: nn.Module,
        settings: TrainSettings,
        plan: Plan,
        group: ProcessGroup,
        varying_shapes: bool,
        batches: Batches | None = None,
    ) -> None:
        self.short_cuts: dict[str, str] = {}
        self.fp8_peaks: list[float] = []
        self._objective, self._group = objective, group
        self.device = next(objective.parameters()).device
        self.share = Sharding(group.rank, group.size, plan.micro_batch)
        # Otherwise the linear layers are not ours to choose kernels for.
        self._runs_eagerly = not (
            plan.compile or plan.recompute or settings.fp8 or plan.zero_stage == 3
        )
        self._for_muon = muon_matrices(objective, settings)
        self._weight_decay = settings.weight_decay
        recompute_blocks(objective.model, plan.recompute)
        if plan.compile:
            compile_blocks(objective, varying_shapes)
        self.engine: TrainingEngine
        if plan.zero_config:
            from llmmt.train.engines.zero import ZeroEngine

            self.engine = ZeroEngine(objective, settings, plan.zero_config, group)
        else:
            self.engine = SingleDeviceEngine(objective, settings)
        self._objective.train()

    def replan(self, plan: Plan) -> bool:
        """Go on under a leaner plan after running out of memory. False if that needs a restart."""
        return False

    def learn(self, update: Update, learning_rate: float) -> UpdateResult:
        started = time.perf_counter()
        total = torch.zeros((), device=self.device)
        for batch in update.passes:
            loss = self._loss(batch)
            # By the targets of the whole update, so that how it is split changes nothing.
            self.engine.backward(loss / max(1, update.targets))
            total += loss.detach()
        for param_group in self.engine.optimizer.param_groups:
            param_group["lr"] = 0.0 if param_group.get("only_momentum") else learning_rate
        norm = self.engine.step()
        muon_step(self.engine, self._for_muon, learning_rate, self._weight_decay)
        # The update's only wait for the device.
        loss_sum, gradient_norm = torch.stack([total, norm.to(total).reshape(())]).tolist()
        return UpdateResult(loss_sum, gradient_norm, time.perf_counter() - started)

    @torch.no_grad()
    def mean_loss(self, batches: Batches) -> float:
        self._objective.eval()
        total, targets = torch.zeros((), dtype=torch.float64, device=self.device), 0
        size = self.share.micro_batch * self.share.ranks
        for first in range(0, len(batches), size):
            update = batches.update(np.arange(first, min(first + size, len(batches))), self.share)
            targets += update.targets
            for batch in update.passes:
                total += self._loss(batch)
        self._objective.train()
        return sum(self._group.gather(total.item())) / max(1, targets)

    def _loss(self, batch: MicroBatch) -> Tensor:
        tensors = self._on_device(batch)
        with fast_linear_layers(self._objective) if self._runs_eagerly else nullcontext():
            return self.engine.loss(tensors)

    def _on_device(self, batch: MicroBatch) -> dict[str, Tensor]:
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        if self.device.type == "cpu":
            return tensors
        return {n: t.pin_memory().to(self.device, non_blocking=True) for n, t in tensors.items()}
