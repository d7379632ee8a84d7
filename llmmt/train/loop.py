"""The one training loop."""

import math
import time
from contextlib import closing
from itertools import islice
from threading import Event
from typing import Any

import torch

from llmmt.models.attention import fastest_attention
from llmmt.runtime.devices import peak_memory
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.train.checkpoints import Checkpoints, State
from llmmt.train.engines.base import trainable
from llmmt.train.faults import explained_faults, stop_requests
from llmmt.train.kept import SavedModels
from llmmt.train.log import Log
from llmmt.train.planning.plan import Plan
from llmmt.train.schedule import Schedule
from llmmt.train.settings import TrainSettings
from llmmt.train.task import DevScores, TrainingTask
from llmmt.train.worker import Worker


def train(
    task: TrainingTask, settings: TrainSettings, plan: Plan, group: ProcessGroup, draft: Draft
) -> None:
    """Train, or go on from a checkpoint in `draft`, and leave the model and its results there."""
    say(f"{draft.manifest.stage}: {plan.summary}")
    with explained_faults():
        worker = Worker(task.objective, settings, plan, group, task.varying_shapes)
        with fastest_attention(worker.device, task.varying_shapes):
            results = _Run(task, settings, worker, group, draft).to_the_end()
    draft.manifest.results = results | draft.manifest.results
    draft.manifest.results["details"] |= {
        "plan": plan.model_dump(mode="json"),
        "planned_memory": plan.peak,
        "peak_memory": peak_memory(worker.device),
    }


class _Run:
    def __init__(
        self,
        task: TrainingTask,
        settings: TrainSettings,
        worker: Worker,
        group: ProcessGroup,
        draft: Draft,
    ) -> None:
        self.task, self.settings, self.worker, self.group = task, settings, worker, group
        self.folder = draft.path
        self.schedule = Schedule(settings, len(task.train))
        parameters = trainable(task.objective)
        self.checkpoints = Checkpoints(draft.work / "checkpoints", worker.engine, parameters, group)
        self.candidates = SavedModels(draft.work / "candidates", task, worker.engine, group)
        self.snapshots = SavedModels(draft.path / "snapshots", task, worker.engine, group)
        self.state = self._resume()
        logs = draft.path / "logs" if group.is_main else None
        self.log = Log(draft.manifest.stage, logs, self.state.step, self.schedule.total)
        self.saved_at = time.monotonic()

    def to_the_end(self) -> dict[str, Any]:
        with closing(self.log), stop_requests() as stop:
            if self.task.dev_before and not self.state.step:
                self.state.before = {n: self._dev_loss(n) for n in self.task.dev_before}
                self.log.evaluation(0, self.state.before)
            while not self._finished():
                overdue, stopping = self._update(stop)
                if self._due(self.schedule.eval_every) or self.state.step == self.schedule.total:
                    self._evaluate()
                if self._due(self.task.snapshot_every):
                    self.snapshots.save(self.state.step)
                if overdue or stopping or self._due(self.settings.save_every):
                    self._checkpoint()
                if stopping:
                    raise LlmmtError(
                        f"Stopped as asked, and saved at update {self.state.step:,}. "
                        "Run the same command to go on."
                    )
            return self._finish()

    def _due(self, every: int | None) -> bool:
        return every is not None and self.state.step % every == 0

    def _finished(self) -> bool:
        selection = self.task.selection
        stale = selection is not None and selection.out_of_patience(self.state.curve)
        return stale or self.state.step >= self.schedule.total

    def _update(self, stop: Event) -> tuple[bool, bool]:
        """Make one update, and agree with the other ranks on whether to save and to stop."""
        state, schedule = self.state, self.schedule
        update = self.task.train.update(schedule.examples(state.step), self.worker.share)
        rate = schedule.learning_rate(state.step)
        _seed(self.worker.device, schedule.dropout_seed(state.step, self.group.rank))
        step = self.worker.learn(update, rate)
        overdue = time.monotonic() - self.saved_at > 60 * (self.settings.save_minutes or 30)
        losses, overdues, stops = zip(
            *self.group.gather((step.loss, overdue, stop.is_set())), strict=True
        )
        loss = sum(losses)
        # DeepSpeed reports a norm that is not finite as -1.
        if not (math.isfinite(loss) and 0 <= step.gradient_norm < math.inf):
            raise LlmmtError(
                f"Update {state.step + 1:,} has loss {loss / max(1, update.targets):g} and "
                f"gradient norm {step.gradient_norm:g}. Nothing was saved from it. Start again "
                "with a lower --learning-rate or a longer --warmup."
            )
        state.step += 1
        state.tokens += update.tokens
        state.seconds += step.seconds
        state.recent_loss += loss
        state.recent_targets += update.targets
        figures = {"loss": loss / max(1, update.targets), "gradient_norm": step.gradient_norm}
        figures |= {"learning_rate": rate, "tokens": update.tokens}
        figures["tokens_per_second"] = update.tokens / step.seconds
        self.log.update(state.step, figures)
        return any(overdues), any(stops)

    def _evaluate(self) -> None:
        state = self.state
        figures = {"train_loss": state.recent_loss / max(1, state.recent_targets)}
        state.recent_loss, state.recent_targets = 0, 0
        figures |= {name: self._dev_loss(name) for name in self.task.dev}
        if not all(map(math.isfinite, figures.values())):
            raise LlmmtError(f"Dev loss is not finite at update {state.step:,}. Lower the rate.")
        verdict = self.group.on_main(self.task.judge) if self.task.judge else DevScores({}, "")
        figures |= verdict.scores
        self.log.evaluation(state.step, figures, verdict.samples)
        state.curve.append({"step": state.step, "tokens": state.tokens, **figures})
        if self.task.selection and state.step in self.task.selection.best(state.curve):
            self.candidates.save(state.step)
            self._prune_candidates()

    def _dev_loss(self, name: str) -> float:
        return self.worker.mean_loss(self.task.dev[name])

    def _checkpoint(self) -> None:
        self.checkpoints.save(self.state)
        self._prune_candidates()
        self.saved_at = time.monotonic()

    def _prune_candidates(self) -> None:
        """A run that falls back to a checkpoint needs the best models as of that checkpoint."""
        if (selection := self.task.selection) and self.group.is_main:
            states = [self.state, *self.checkpoints.states()]
            self.candidates.keep_only({step for s in states for step in selection.best(s.curve)})

    def _resume(self) -> State:
        state = self.checkpoints.newest()
        if state is None:
            return State()
        say(f"Resuming from update {state.step:,} of {self.schedule.total:,}")
        self.checkpoints.load(state, ("weight",))
        # A step at rate zero carries the weights into the model, and makes the optimizer's state.
        idle = self.task.train.update(self.schedule.examples(0), self.worker.share)
        self.worker.learn(idle._replace(passes=islice(idle.passes, 1)), learning_rate=0.0)
        self.checkpoints.load(state, ("exp_avg", "exp_avg_sq"))
        for moments in self.worker.engine.optimizer.state.values():
            moments["step"] += state.step - 1
        return state

    def _finish(self) -> dict[str, Any]:
        state = self.state
        chosen = self.task.selection.best(state.curve) if self.task.selection else [state.step]
        if not self.task.selection:
            self.candidates.save(state.step)
        self.group.on_main(lambda: self.candidates.copy_mean(chosen, self.folder))
        point = next(point for point in state.curve if point["step"] == chosen[0])
        return {
            "updates": state.step,
            "tokens": state.tokens,
            "tokens_per_second": state.tokens / state.seconds,
            "kept_update": chosen[0] if len(chosen) == 1 else chosen,
            **{name: value for name, value in point.items() if name not in ("step", "tokens")},
            **{f"{name}_before": value for name, value in state.before.items()},
            "details": {"curve": state.curve},
        }


def _seed(device: torch.device, seed: int) -> None:
    """Only the generator in use: `torch.manual_seed` visits every kind of device, slowly."""
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    torch.default_generator.manual_seed(seed)
