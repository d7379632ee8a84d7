"""What a run would do with each step, given what its folder holds."""

import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Literal, NamedTuple

from llmmt.recipe.earlier import work_folder
from llmmt.recipe.steps import RecipeStep, RecipeSteps
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest


class State(NamedTuple):
    name: Literal["done", "to do", "resumes", "stale", "refused"]
    reason: str = ""


def step_states(steps: RecipeSteps) -> dict[Path, State]:
    """Nothing is written. Inputs are fingerprinted only where there is an output to compare."""
    states: dict[Path, State] = {}
    for step in steps:
        parents = filter(None, map(steps.making, step.named_paths))
        changing = [parent.out for parent in parents if states[parent.out].name != "done"]
        if not step.out.exists() and not work_folder(step.out).has_progress:
            states[step.out] = State("to do")
        elif changing:
            outcome = "refused" if step.trains and not steps.overwrite else "made again"
            name = changing[0].relative_to(steps.folder)
            states[step.out] = State("stale", f"{outcome} if {name} comes out differently")
        else:
            states[step.out] = _compared(step)
    return states


def _compared(step: RecipeStep) -> State:
    try:
        output, work = step.job.output(), work_folder(step.out)
        with redirect_stderr(io.StringIO()):  # it announces what is up to date
            if output.finished():
                return State("done")
        earlier = Manifest.read(work.record) if work.has_progress else output.existing()
        changes = "; ".join(output.changes(earlier)) if earlier else ""
    except LlmmtError as error:
        return State("refused", str(error))
    if work.has_progress and changes and not step.job.overwrite:
        reason = f"its unfinished work is of a different job: {changes}"
        return State("refused", f"{reason}. Undo that change, or pass --overwrite to start again.")
    return State("resumes") if work.has_progress and not changes else State("stale", changes)
