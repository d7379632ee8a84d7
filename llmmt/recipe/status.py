"""`llmmt status`: how far a run has come, whether it is running or has stopped."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from llmmt.recipe.earlier import earlier_jobs, work_folder
from llmmt.recipe.states import is_running
from llmmt.report.layout import aligned, duration
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file
from llmmt.runtime.manifest import Manifest, manifest_of
from llmmt.runtime.settings import Role, Settings, stage
from llmmt.stages.data.synthesize.tally import SynthesisTally
from llmmt.train.status import TrainingStatus

LOG = "run.log"
_STEPS = "steps.json"
_Planned = TypeAdapter(dict[str, float | None])


class StatusJob(Settings):
    run: Annotated[Path, Role.POSITIONAL]
    """The folder of a recipe's run, or the --out of one training or synthesis job."""


class StepStatus(BaseModel):
    out: str
    state: Literal["done", "running", "stopped", "to do"]
    update: int | None = None
    updates: int | None = None
    line: int | None = None
    lines: int | None = None
    loss: float | None = None
    dev_loss: float | None = None
    tokens_per_second: float | None = None
    seconds_left: float | None = None
    """At the measured speed once the step has begun, and before that from its plan."""

    def cells(self) -> list[str]:
        shown = [
            (self.updates and f"{self.update:,} of {self.updates:,}")
            or (self.lines and f"{self.line:,} of {self.lines:,} lines"),
            self.loss and f"{self.loss:.3f}",
            self.dev_loss and f"{self.dev_loss:.3f}",
            self.tokens_per_second and f"{self.tokens_per_second:,.0f}",
            self.seconds_left and duration(self.seconds_left),
        ]
        return [self.out, self.state, *(cell or "" for cell in shown)]


class RunStatus(BaseModel):
    steps: list[StepStatus]
    seconds_left: float
    last_logged: str | None = None
    """The newest line of the run's log, and its age."""

    def __str__(self) -> str:
        header = ["step", "state", "updates", "loss", "dev loss", "tokens/s", "left"]
        table = aligned([header, *(step.cells() for step in self.steps)], to_the_right=False)
        done = sum(step.state == "done" for step in self.steps)
        left = f"; about {duration(self.seconds_left)} left" if self.seconds_left else ""
        lines = [f"{done} of {len(self.steps)} steps are done{left}.", self.last_logged]
        return "\n".join([table, "", *filter(None, lines)])


def record_steps(folder: Path, seconds: dict[Path, float | None]) -> None:
    """Store a run's steps in order, with the estimated time of those to do, for `status`."""
    planned = {str(out.relative_to(folder)): estimate for out, estimate in seconds.items()}
    replace_file(folder / _STEPS, _Planned.dump_json(planned, indent=2))


@stage(StatusJob)
def status(job: StatusJob) -> RunStatus:
    """Show a running or stopped run: its steps, loss, speed and the time left."""
    folder = job.run.with_name(job.run.name.removesuffix(".partial")) if job.run.name else job.run
    if manifest_of(folder).is_file() or work_folder(folder.resolve()).record.is_file():
        steps = [_step(str(folder), folder.resolve(), None)]
    else:
        steps = [_step(name, folder / name, left) for name, left in _planned(folder).items()]
    if not steps:
        raise LlmmtError(f"{job.run} holds no run. Name the --out of `llmmt run` or of training.")
    left = sum(step.seconds_left or 0 for step in steps)
    return RunStatus(steps=steps, seconds_left=left, last_logged=_last_logged(folder / LOG))


def _planned(folder: Path) -> dict[str, float | None]:
    with suppress(OSError, ValidationError):
        return _Planned.validate_json((folder / _STEPS).read_bytes())
    return {str(path.relative_to(folder)): None for path in earlier_jobs(folder)}


def _step(name: str, out: Path, estimate: float | None) -> StepStatus:
    work = work_folder(out)
    running = is_running(out)
    if progress := TrainingStatus.read(work.path):
        figures = progress.model_dump(include=set(StepStatus.model_fields))
        # A stopped run goes on from its checkpoint.
        figures["update"] = progress.step if running else progress.saved_step
        figures["state"] = "running" if running else "stopped"
        return StepStatus(out=name, updates=progress.total, **figures)
    if running or work.has_progress:
        figures = {"state": "running" if running else "stopped", "seconds_left": estimate}
        if tally := SynthesisTally.read(work.path):
            figures |= {"line": tally.lines, "lines": tally.total}
            figures["seconds_left"] = tally.seconds_left or estimate
        return StepStatus(out=name, **figures)
    if estimate or not manifest_of(out).is_file():  # an old output may be awaiting replacement
        return StepStatus(out=name, state="to do", seconds_left=estimate)
    results = Manifest.read(manifest_of(out)).results
    figures = {key: results.get(key) for key in ("updates", "dev_loss", "tokens_per_second")}
    loss, update = results.get("train_loss"), results.get("updates")
    return StepStatus(out=name, state="done", update=update, loss=loss, **figures)


def _last_logged(log: Path) -> str | None:
    lines = log.read_text(errors="replace").strip().splitlines() if log.is_file() else []
    if not lines:
        return None
    return f"{LOG}, {duration(max(1, time.time() - log.stat().st_mtime))} ago: {lines[-1]}"
