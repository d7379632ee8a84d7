"""The training loop, shared by every kind of training."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import torch

from llmmt.runtime.devices import peak_memory
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.train.batches import Update
from llmmt.train.checkpoints import Checkpoints, State
from llmmt.train.engines.base import trainable
from llmmt.train.fallbacks import Fallbacks
from llmmt.train.faults import check_compilers, explained_faults
from llmmt.train.log import Log
from llmmt.train.planning.plan import Plan
from llmmt.train.saving.models import SavedModels
from llmmt.train.saving.writer import BackgroundWriter, CheckpointTimer
from llmmt.train.schedule import Schedule
from llmmt.train.settings import TrainSettings
from llmmt.train.stopping import StopRequest, UpdateAbandoned
from llmmt.train.task import DevScores, TrainingTask
from llmmt.train.worker import UpdateResult, Worker


def train(
    task: TrainingTask, settings: TrainSettings, plan: Plan, group: ProcessGroup, draft: Draft
) -> None:
    """Train, or resume from a checkpoint in `draft`, and leave the model and its results there."""
    fallbacks = Fallbacks(plan, group, draft)
    say(f"{draft.manifest.stage}: {fallbacks.plan.summary}")
    group.on_each(lambda: check_compilers(fallbacks.plan))
    with explained_faults(), fallbacks.restarting():
        tried = task.stand_in or task.train
        worker = Worker(task.objective, settings, fallbacks.plan, group, task.varying_shapes, tried)
        results = _Run(task, settings, worker, fallbacks, group, draft).to_the_end()
    draft.manifest.results = results | draft.manifest.results
    draft.manifest.results["details"] |= {
        "plan": fallbacks.plan.model_dump(mode="json"),
        "planned_memory": fallbacks.plan.peak,
        "short_cuts": worker.short_cuts,
        "peak_memory": peak_memory(worker.device),
        "precision": "fp32" if next(task.objective.parameters()).itemsize == 4 else "bf16",
    }


class _Report(NamedTuple):
    """What each rank tells the others after an update."""

    loss: float
    seconds: float
    checkpoint_is_due: bool
    stop_is_requested: bool
    writing_failed: bool


class _Run:
    def __init__(
        self,
        task: TrainingTask,
        settings: TrainSettings,
        worker: Worker,
        fallbacks: Fallbacks,
        group: ProcessGroup,
        draft: Draft,
    ) -> None:
        self.task, self.settings, self.worker, self.group = task, settings, worker, group
        self.fallbacks, self.draft = fallbacks, draft
        self.schedule = Schedule(settings, len(task.train))
        self.writer = writer = BackgroundWriter(group)
        engine, work = worker.engine, draft.work
        parameters = trainable(task.objective)
        self.checkpoints = Checkpoints(work / "checkpoints", engine, parameters, group, writer)
        self.candidates = SavedModels(work / "candidates", task, engine, group, writer)
        self.snapshots = SavedModels(draft.path / "snapshots", task, engine, group, writer)
        self.stop = StopRequest(group, lambda: self.checkpoints.saved_step)
        self.state = self._resume()
        self.timer = CheckpointTimer(settings.save_minutes)
        self.log: Log | None = None

    def to_the_end(self) -> dict[str, Any]:
        with self._logging(), self.stop.listening(), self.writer:
            if self.task.evaluates_start and not self.state.step:
                self._evaluate()
            elif self.task.dev and not self.state.step:
                self._evaluate_before_training()
            while not self._finished():
                try:
                    overdue, stopping = self._update()
                except UpdateAbandoned:
                    raise self._save_and_stop() from None
                if self._due(self.schedule.eval_every) or self.state.step == self.schedule.total:
                    self._evaluate()
                if self._due(self.task.snapshot_every):
                    with self._saving():
                        self.snapshots.save(self.state.step)
                if stopping:
                    raise self._save_and_stop()
                if overdue or self._due(self.settings.save_every):
                    self._checkpoint()
            return self._finish()

    @contextmanager
    def _logging(self) -> Iterator[None]:
        def start() -> None:
            self.log = Log(
                self.draft,
                self.settings.trackers,
                self.state.step,
                self.schedule.total,
                lambda: self.checkpoints.saved_step,
            )

        self.group.on_main(start)
        try:
            yield
        finally:
            if self.log:
                self.log.close()

    def _due(self, every: int | None) -> bool:
        return every is not None and self.state.step % every == 0

    def _finished(self) -> bool:
        selection = self.task.selection
        stale = selection is not None and selection.out_of_patience(self.state.curve)
        return stale or self.state.step >= self.schedule.total

    def _update(self) -> tuple[bool, bool]:
        """Make one update, and agree with the other ranks on whether to save and to stop."""
        state, rate = self.state, self.schedule.learning_rate(self.state.step)
        update, step = self.fallbacks.retrying(self.worker, lambda: self._learn(rate))
        is_due = self.timer.is_due(self.writer.is_busy)
        reports = self.group.gather(
            _Report(step.loss, step.seconds, is_due, self.stop.is_set, self.writer.has_failed)
        )
        if any(report.writing_failed for report in reports):
            self.writer.wait()  # raises the error on every rank
        self.stop.last_update_seconds = reports[0].seconds
        loss = sum(report.loss for report in reports)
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
        figures = update.figures()
        for name, value in figures.items():
            total, count = state.recent_figures.get(name, (0, 0))
            state.recent_figures[name] = total + value, count + 1
        if self.log:
            figures |= {"loss": loss / max(1, update.targets), "gradient_norm": step.gradient_norm}
            figures |= {"learning_rate": rate, "tokens": update.tokens}
            figures["tokens_per_second"] = update.tokens / step.seconds
            self.log.update(state.step, figures)
        return reports[0].checkpoint_is_due, any(report.stop_is_requested for report in reports)

    def _learn(self, rate: float) -> tuple[Update, UpdateResult]:
        step, worker, started = self.state.step, self.worker, time.perf_counter()
        update = self.task.train.update(self.schedule.examples(step), worker.share)
        _seed(worker.device, self.schedule.dropout_seed(step, self.group.rank))
        interruptible = update._replace(passes=self.stop.interruptible(update.passes))
        result = worker.learn(interruptible, rate)
        return update, result._replace(seconds=time.perf_counter() - started)  # with any sampling

    def _evaluate_before_training(self) -> None:
        """Kept apart from the curve, so that the untrained model is never a candidate."""
        self.state.before = self._dev_losses()
        if not all(map(math.isfinite, self.state.before.values())):
            raise LlmmtError(
                "The model's dev loss is not finite before any training. Check that its weights "
                "are sound, and try --precision fp32."
            )
        if self.log:
            self.log.evaluation(0, self.state.before)

    def _evaluate(self) -> None:
        state = self.state
        figures = {"train_loss": state.recent_loss / max(1, state.recent_targets)}
        figures = figures if state.step else {}
        figures |= {f"train_{name}": x / n for name, (x, n) in state.recent_figures.items()}
        state.recent_loss, state.recent_targets, state.recent_figures = 0, 0, {}
        figures |= self._dev_losses()
        if not all(map(math.isfinite, figures.values())):
            raise LlmmtError(f"Dev loss is not finite at update {state.step:,}. Lower the rate.")
        judged = self.task.judge() if self.task.judge else DevScores({}, "")
        figures |= judged.scores
        state.before = state.before if state.step else figures
        if self.log:
            self.log.evaluation(state.step, figures, judged.samples)
        state.curve.append({"step": state.step, "tokens": state.tokens, **figures})
        if self.task.selection and state.step in self.task.selection.best(state.curve):
            with self._saving():
                self.candidates.save(state.step)
                self._prune_candidates()

    def _dev_losses(self) -> dict[str, float]:
        def measure() -> dict[str, float]:
            return {name: self.worker.mean_loss(dev) for name, dev in self.task.dev.items()}

        return self.fallbacks.retrying(self.worker, measure)

    @contextmanager
    def _saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.state.saving_seconds += time.monotonic() - started

    def _checkpoint(self) -> None:
        self.state.fp8_peaks = self.worker.fp8_peaks
        earlier = self.state.saving_seconds
        with self._saving():
            self.checkpoints.save(self.state)
            self._prune_candidates()
        self.timer.restart(stall=self.state.saving_seconds - earlier)

    def _save_and_stop(self) -> LlmmtError:
        self.writer.wait()
        if self.checkpoints.saved_step < self.state.step:
            self._checkpoint()
            self.writer.wait()
        saved = f"and saved at update {self.state.step:,}" if self.state.step else "before update 1"
        return LlmmtError(f"Stopped as asked, {saved}. Run the same command to go on.")

    def _prune_candidates(self) -> None:
        """Keep the best models as of now, and as of each checkpoint that a run may go back to."""
        if (selection := self.task.selection) and self.group.is_main:
            best_now = selection.best(self.state.curve)

            def prune() -> None:
                earlier = (selection.best(state.curve) for state in self.checkpoints.states())
                self.candidates.keep_only(set(best_now).union(*earlier))

            self.writer.submit(prune)

    def _resume(self) -> State:
        state = self.checkpoints.newest()
        if state is None:
            return State()
        say(f"Resuming from update {state.step:,} of {self.schedule.total:,}")
        self.checkpoints.load(state, ("weight",))
        self.fallbacks.retrying(self.worker, self._idle_update)
        self.checkpoints.load(state, ("exp_avg", "exp_avg_sq"))
        for moments in self.worker.engine.optimizer.state.values():
            moments["step"] += state.step - 1
        self.worker.fp8_peaks = state.fp8_peaks
        return state

    def _idle_update(self) -> None:
        """A step at rate zero copies the loaded weights into the model, and makes the moments."""
        batches = self.task.stand_in or self.task.train
        idle = batches.update(self.schedule.examples(0), self.worker.share)
        self.worker.learn(idle._replace(passes=islice(idle.passes, 1)), learning_rate=0.0)

    def _finish(self) -> dict[str, Any]:
        state = self.state
        chosen = self.task.selection.best(state.curve) if self.task.selection else [state.step]
        with self._saving():
            if not self.task.selection:
                self.candidates.save(state.step)
            self.writer.wait()
            self.group.on_main(lambda: self.candidates.copy_mean(chosen, self.draft.path))
        point = next(point for point in state.curve if point["step"] == chosen[0])
        return {
            "updates": state.step,
            "tokens": state.tokens,
            "tokens_per_second": state.tokens / state.seconds,
            "kept_update": chosen[0] if len(chosen) == 1 else chosen,
            **{name: value for name, value in point.items() if name not in ("step", "tokens")},
            **{f"{name}_before": value for name, value in state.before.items()},
            "details": {"curve": state.curve, "saving_seconds": state.saving_seconds},
        }


def _seed(device: torch.device, seed: int) -> None:
    """Seed only the generators in use: `torch.manual_seed` visits every kind of device, slowly."""
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    torch.default_generator.manual_seed(seed)
