"""One rank's part in training: making updates, and measuring loss."""

import gc
import time
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from llmmt.models.onednn import fast_linear_layers
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.progress import say
from llmmt.train.batches import Batches, MicroBatch, Sharding, Update, on_device
from llmmt.train.engines.base import TrainingEngine, muon_matrices
from llmmt.train.engines.muon import muon_step
from llmmt.train.engines.single import SingleDeviceEngine
from llmmt.train.planning.plan import Plan
from llmmt.train.settings import TrainSettings
from llmmt.train.shortcut_trial import ON, try_short_cuts
from llmmt.train.shortcuts import FastPath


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
        batches: Batches,
    ) -> None:
        """`batches` gives the micro-batch on which the short cuts are tried."""
        self._objective, self._settings, self._group = objective, settings, group
        self._varying_shapes, self._batches = varying_shapes, batches
        self.device = next(objective.parameters()).device
        self._for_muon = muon_matrices(objective, settings)
        self._is_stepping = False
        self._peaks_to_restore: list[float] = []
        sample = self._take_plan(plan)
        self._path.calibrate_fp8(sample)
        self.engine: TrainingEngine
        if plan.zero_config:
            from llmmt.train.engines.zero import ZeroEngine

            self.engine = ZeroEngine(objective, settings, plan.zero_config, group)
        else:
            self.engine = SingleDeviceEngine(objective, settings)
            self._path.sum_gradients_in(self.engine.gradient_sum)
        objective.train()

    @property
    def fp8_peaks(self) -> list[float]:
        """What FP8's next scales follow from, for a checkpoint. The same on every rank."""
        return self._path.fp8.peaks.ravel().tolist() if self._path.fp8 else []

    @fp8_peaks.setter
    def fp8_peaks(self, peaks: list[float]) -> None:
        if (fp8 := self._path.fp8) and len(peaks) == fp8.peaks.size:
            fp8.peaks = np.reshape(peaks, fp8.peaks.shape)

    def replan(self, plan: Plan) -> bool:
        """Go on under a leaner plan after running out of memory. False if that needs a restart."""
        if plan.zero_config or self._is_stepping or not isinstance(self.engine, SingleDeviceEngine):
            return False
        # If an earlier attempt ran out of memory in its trial, the present peaks are the trial's.
        peaks = self._peaks_to_restore = self._peaks_to_restore or self.fp8_peaks
        self.engine.discard_gradients()
        gc.collect()  # the failed pass's activations may hang on a traceback
        sample = self._take_plan(plan)
        self.fp8_peaks, self._peaks_to_restore = peaks, []
        if not peaks:
            self._path.calibrate_fp8(sample)
            self.engine.discard_gradients()
        self._path.sum_gradients_in(self.engine.gradient_sum)
        self._objective.train()
        return True

    def learn(self, update: Update, learning_rate: float) -> UpdateResult:
        started, fp8 = time.perf_counter(), self._path.fp8
        # The targets of the whole update, so that how it is split changes nothing.
        targets = max(1, update.targets)
        total = torch.zeros((), device=self.device)
        if fp8:
            fp8.begin_update(loss_weight=self._group.size / targets)
        with self._path.kernels():
            for batch in update.passes:
                loss = self._loss(batch)
                self.engine.backward(loss / targets)
                total += loss.detach()
                if fp8:
                    fp8.end_pass()
        for param_group in self.engine.optimizer.param_groups:
            param_group["lr"] = 0.0 if param_group.get("only_momentum") else learning_rate
        self._is_stepping = True
        norm = self.engine.step()
        muon_step(self.engine, self._for_muon, learning_rate, self._settings.weight_decay)
        # Only here does the host wait for the device.
        loss_sum, gradient_norm = torch.stack([total, norm.to(total).reshape(())]).tolist()
        if fp8:
            fp8.end_update(self._group.gather)
        self._is_stepping = False
        return UpdateResult(loss_sum, gradient_norm, time.perf_counter() - started)

    @torch.no_grad()
    def mean_loss(self, batches: Batches) -> float:
        self._objective.eval()
        total, targets = torch.zeros((), dtype=torch.float64, device=self.device), 0
        size = self.share.micro_batch * self.share.ranks
        with self._path.kernels():
            for first in range(0, len(batches), size):
                indices = np.arange(first, min(first + size, len(batches)))
                update = batches.update(indices, self.share)
                targets += update.targets
                for batch in update.passes:
                    total += self._loss(batch)
        self._objective.train()
        return sum(self._group.gather(total.item())) / max(1, targets)

    def _take_plan(self, plan: Plan) -> dict[str, Tensor]:
        """Switch on the short cuts that pass their trial, and return the micro-batch it used."""
        self.share = Sharding(self._group.rank, self._group.size, plan.micro_batch)
        if plan.compile:  # earlier graphs count towards a limit, past which blocks run eagerly
            torch.compiler.reset()
        indices = np.arange(min(plan.micro_batch, len(self._batches)))
        passes = self._batches.update(indices, Sharding(0, 1, plan.micro_batch)).passes
        sample = on_device(next(iter(passes)), self.device)
        self._path = FastPath(self._objective, plan, self._varying_shapes)
        wanted = self._path.wanted(sample, self._settings.fp8)
        # For each short cut that the job wanted, "on" or why it is off.
        self.short_cuts = try_short_cuts(self._path, wanted, sample, self._group)
        # oneDNN is a mode around the forward pass, which these features bypass or break.
        recomputes = plan.recompute or (self._path.head and not self._path.head.is_fused)
        self._uses_onednn = not (
            plan.compile or recomputes or self._settings.fp8 or plan.zero_stage == 3
        )
        if not self._path.head:
            say("This model's logits cannot be taken in slices, so its loss needs more memory")
        say(f"Short cuts: {', '.join(k for k, v in self.short_cuts.items() if v == ON) or 'none'}")
        for name, verdict in self.short_cuts.items():
            if verdict != ON:
                say(f"Training goes on without {name}, because {verdict}")
        if self._path.fp8 and self.device.type == "cpu":
            say("FP8 is emulated on the CPU: the rounding is the same, and it is slower")
        return sample

    def _loss(self, batch: MicroBatch) -> Tensor:
        tensors = on_device(batch, self.device)
        with fast_linear_layers(self._objective) if self._uses_onednn else nullcontext():
            return self.engine.loss(tensors)
