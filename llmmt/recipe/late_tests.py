"""Keeping the training data as it was, when test sets are added or dropped after training."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llmmt.recipe.earlier import identity
from llmmt.recipe.steps import RecipeSteps
from llmmt.stages.data.gather import Part
from llmmt.stages.table import STAGES


class HeldOutSets(NamedTuple):
    parts: list[Part]
    """What the step holds out."""
    late: list[Part]
    """The test sets that came too late for it."""


def held_out_as_trained(
    steps: RecipeSteps,
    stage: str,
    fields: Mapping[str, Any],
    tests: Sequence[Part],
    devs: Sequence[Part],
) -> HeldOutSets:
    """What an earlier such step held out, if that differs from `fields["held_out"]` only in tests.

    Holding out other sets now would change the data that the folder's models were trained on.
    """
    job = STAGES[stage].load().job_type.parse({**fields, "out": steps.folder / "any.jsonl"})
    now, candidates = job.held_out, []
    if not now or not any(earlier.holds_training for earlier in steps.earlier.values()):
        return HeldOutSets(now, [])
    for earlier in (x for x in steps.earlier.values() if x.stage == stage):
        then: list[Part] = getattr(earlier.job, "held_out")  # noqa: B009
        added, dropped = _without(now, then), _without(then, now)
        if (
            not _without(added, tests)
            and all(_was_a_test(part, devs, steps) for part in dropped)
            and identity(stage, job.model_copy(update={"held_out": then})) in earlier.identities
        ):
            deleted = [x for x in dropped if x.langs and x.availability(x.langs).state == "missing"]
            if parts := _without(then, deleted):
                candidates.append((len(added + dropped), HeldOutSets(parts, added)))
    return min(candidates, key=lambda x: x[0])[1] if candidates else HeldOutSets(now, [])


def _was_a_test(part: Part, devs: Sequence[Part], steps: RecipeSteps) -> bool:
    """Steps also hold out dev sets, and corpora that the run made."""
    return str(part) not in map(str, devs) and part.corpus[0] not in steps.earlier


def _without(parts: Sequence[Part], others: Sequence[Part]) -> list[Part]:
    def text(part: Part) -> str:
        return part.model_dump_json(include=set(Part.model_fields))

    unwanted = set(map(text, others))
    return [part for part in parts if text(part) not in unwanted]
