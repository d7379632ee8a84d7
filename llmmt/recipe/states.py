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
from llmmt.stages.data.synthesize.tally import SynthesisTally
from llmmt.train.status import TrainingStatus


class State(NamedTuple):
    name: Literal["done", "to do", "running", "resumes", "stale", "refused"]
    reason: str = ""
    work_left: float = 1
    """The share of the step that a run would still do."""
    awaits_input: bool = False
    """It is stale only if an input, which is to be made again, comes out differently."""
    follows: str = ""
    """For data: the costly work that is sure to be done anew before it, in words."""


def step_states(steps: RecipeSteps) -> dict[Path, State]:
    """Nothing is written. Inputs are fingerprinted only where there is an output to compare."""
    states: dict[Path, State] = {}
    for step in steps:
        parents = filter(None, map(steps.making, step.inputs))
        changing = {x.out: states[x.out] for x in parents if states[x.out].name != "done"}
        if is_running(step.out):
            states[step.out] = State("running", work_left=_share_left(step))
        elif not step.out.exists() and not work_folder(step.out).has_progress:
            states[step.out] = State("to do", steps.variants.get(step.out, ""))
        elif changing:
            states[step.out] = _with_changing_inputs(step, changing, steps)
        else:
            states[step.out] = _compared(step)
        if not step.trains and (work := _new_work(step, states[step.out], changing, steps)):
            states[step.out] = states[step.out]._replace(follows=work)
    return states


def _new_work(
    step: RecipeStep, state: State, changing: dict[Path, State], steps: RecipeSteps
) -> str:
    """Why synthetic pairs, and the data made from them, cannot be expected to stay the same.

    Pairs that were only deleted are not among them: they may well come out as they were.
    """
    if not step.is_costly:
        return next((x.follows for x in changing.values() if x.follows), "")
    is_redone = state.name == "stale" and not state.awaits_input
    if is_redone or _trained_again(changing, steps):
        return f"{step.out.relative_to(steps.folder)} would be synthesized anew"
    return ""


def _trained_again(changing: dict[Path, State], steps: RecipeSteps) -> Path | None:
    """The first of these inputs that is sure to be trained, by its path in the run."""
    for parent in filter(None, map(steps.making, changing)):
        state = changing[parent.out]
        if parent.trains and not state.awaits_input and state.name != "refused":
            return parent.out.relative_to(steps.folder)
    return None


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
    if steps.overwrite or not (step.is_costly or step.stage_name == "export"):
        return State("stale", f"made again {condition}", awaits_input=True)
    # Work on a GPU does not repeat bit for bit, so the refusal would come days from now.
    if parent := _trained_again(changing, steps):
        return State(
            "refused",
            f"it was made from {parent}, which would be trained again. Restore that if it was "
            "deleted, or pass --overwrite to replace both.",
        )
    if work := next((x.follows for x in changing.values() if x.follows), ""):
        return State(
            "refused",
            f"its data would change, as {work}. Undo that change, make it in a new system, or "
            "pass --overwrite to replace this one.",
        )
    is_kept = step.out.exists() and not step.job.redo
    return State("stale", f"refused {condition}", 0 if is_kept else _share_left(step), True)


def _share_left(step: RecipeStep) -> float:
    if tally := SynthesisTally.read(work_folder(step.out).path):
        return 1 - tally.lines / tally.total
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
        return State("resumes", work_left=_share_left(step))
    return State("stale", changes or "--redo names it" * step.job.redo)
