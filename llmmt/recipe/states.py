"""What a run would do with each step, given what its folder holds."""

import fcntl
import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Literal, NamedTuple

from llmmt.recipe.earlier import work_folder
from llmmt.recipe.steps import RecipeStep, RecipeSteps
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.train.status import TrainingStatus


class State(NamedTuple):
    name: Literal["done", "to do", "running", "resumes", "stale", "refused"]
    reason: str = ""
    work_left: float = 1
    """The share of the step that a run would still do."""
    awaits_input: bool = False
    """It is stale only if an input, which is to be made again, comes out differently."""


def step_states(steps: RecipeSteps) -> dict[Path, State]:
    """Nothing is written. Inputs are fingerprinted only where there is an output to compare."""
    states: dict[Path, State] = {}
    for step in steps:
        parents = filter(None, map(steps.making, step.inputs))
        changing = {x.out: states[x.out] for x in parents if states[x.out].name != "done"}
        if is_running(step.out):
            states[step.out] = State("running", work_left=_updates_left(step))
        elif not step.out.exists() and not work_folder(step.out).has_progress:
            states[step.out] = State("to do", steps.variants.get(step.out, ""))
        elif changing:
            states[step.out] = _with_changing_inputs(step, changing, steps)
        else:
            states[step.out] = _compared(step)
    return states


def is_running(out: Path) -> bool:
    """Whether some process holds the lock on this output's draft."""
    try:
        with (work_folder(out).path / "lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _with_changing_inputs(
    step: RecipeStep, changing: dict[Path, State], steps: RecipeSteps
) -> State:
    """The state of a step that has an output or checkpoints, while an input is yet to be made."""
    condition = f"if {next(iter(changing)).relative_to(steps.folder)} comes out differently"
    if steps.overwrite or not (step.trains or step.stage_name == "export"):
        return State("stale", f"made again {condition}", awaits_input=True)
    for parent in filter(None, map(steps.making, changing)):
        state = changing[parent.out]
        # Training on a GPU does not repeat bit for bit, so the refusal would come days from now.
        if parent.trains and not state.awaits_input and state.name != "refused":
            return State(
                "refused",
                f"it was made from {parent.out.relative_to(steps.folder)}, which would be trained "
                "again. Restore that if it was deleted, or pass --overwrite to replace both.",
            )
    is_kept = step.out.exists() and not step.job.redo
    return State("stale", f"refused {condition}", 0 if is_kept else _updates_left(step), True)


def _updates_left(step: RecipeStep) -> float:
    progress = TrainingStatus.read(work_folder(step.out).path)
    return 1 - progress.saved_step / progress.total if progress else 1


def _compared(step: RecipeStep) -> State:
    try:
        output, work = step.job.output(), work_folder(step.out)
        with redirect_stderr(io.StringIO()):  # it announces what is up to date
            if output.finished():
                return State("done", work_left=0)
        earlier = Manifest.read(work.record) if work.has_progress else output.existing()
        changes = "; ".join(output.changes(earlier)) if earlier else ""
    except LlmmtError as error:
        return State("refused", str(error))
    if work.has_progress and earlier and step.job.redo and not earlier.settings.get("redo"):
        changes = changes or "it was started without --redo"
    if work.has_progress and changes and not step.job.overwrite:
        reason = f"its unfinished work is of a different job: {changes}"
        return State("refused", f"{reason}. Undo that change, or pass --overwrite to start again.")
    if work.has_progress and not changes:
        return State("resumes", work_left=_updates_left(step))
    return State("stale", changes or "--redo names it" * step.job.redo)
