"""`llmmt run --dry-run`: each step's state, time and disk, and what would be downloaded."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from llmmt.metrics.optimised import NEURAL
from llmmt.recipe.corpora import langs_of
from llmmt.recipe.estimates import Estimate, Estimator
from llmmt.recipe.graph import Graph
from llmmt.recipe.schema import Recipe
from llmmt.recipe.states import State, step_states
from llmmt.report.layout import aligned, duration, size_in_bytes
from llmmt.runtime.distributed import process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Settings
from llmmt.stages.data.synthesize.settings import SynthesizeJob
from llmmt.stages.llm.align.settings import AlignJob

if TYPE_CHECKING:
    from llmmt.train.planning.hardware import Hardware


class DryRun(BaseModel):
    steps: list[dict[str, Any]]
    """Each has `stage`, `out`, `state`, `reason`, `seconds` and `disk`. None is not known."""
    devices: str
    seconds: float
    """For all that is not done."""
    disk: float
    """The most bytes that the run will hold, besides what is there."""
    data: dict[str, str]
    """Where each corpus is, or would come from."""
    models: list[str]
    """Fetched from the hub, unless they are folders or already cached."""
    servers: dict[str, str] = {}
    """The URL that each served system's text would be sent to."""

    def __str__(self) -> str:
        rows = [["step", "state", "time", "disk"]]
        for x in self.steps:
            known, is_free = x["seconds"] is not None, x["state"] == "done" or x["seconds"] == 0
            figures = (
                [duration(max(1, x["seconds"])), size_in_bytes(x["disk"])] if known else ["?", "?"]
            )
            rows.append([x["out"], x["state"], *(["", ""] if is_free else figures)])
        reasons = [f"{x['out']}: {x['reason']}" for x in self.steps if x["reason"]]
        unknown = any(x["seconds"] is None and x["state"] != "done" for x in self.steps)
        total = (
            f"Estimated total on {self.devices}: {duration(self.seconds)}, and "
            f"{size_in_bytes(self.disk)} of disk at the most, checkpoints included."
        ) + " Steps marked ? are not counted: their corpus or model is not at hand." * unknown
        data = [f"  {name}: {state}" for name, state in self.data.items()]
        parts = [
            [aligned(rows, to_the_right=False)],
            reasons,
            ["Data:", *data],
            ["Models:", *(f"  {name}" for name in self.models)],
            [f"{name} translates on {url}." for name, url in self.servers.items()],
            [total],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def hardware_for(recipe: Recipe, may_assume: bool) -> "Hardware":
    """This machine's devices, or the recipe's `card` where the ranks will run elsewhere."""
    from llmmt.train.planning.hardware import Hardware

    if recipe.launcher:
        described = Hardware.described(recipe.gpus, None, recipe.card)
        return described if recipe.card else replace(described, memory=math.inf)
    here = Hardware.at_hand(process_group()).times(recipe.gpus)
    if recipe.card and may_assume and not here.is_gpu:
        return Hardware.described(recipe.gpus, None, recipe.card)
    return here


def _when_idle(hardware: "Hardware") -> "Hardware":
    """With the memory that the run's own training holds now counted as free."""
    import psutil

    from llmmt.train.planning.hardware import GIB, USABLE

    host = max(hardware.host_memory, psutil.virtual_memory().total)
    memory = hardware.card.gigabytes * USABLE * GIB if hardware.is_gpu else host / hardware.count
    return replace(hardware, memory=max(hardware.memory, memory), host_memory=host)


def most_disk(estimates: list[Estimate]) -> float:
    """Outputs add up, while each step's working files go when it ends."""
    return sum(x.disk for x in estimates) + max((x.working_disk for x in estimates), default=0)


def _models_of(job: Settings) -> list[str | None]:
    """The models that a job loads."""
    keys = ["model_folder"] if getattr(job, "server", None) else ["model", "encoder"]
    metrics: list[str] = ["qe"] * (getattr(job, "min_qe", None) is not None)
    if isinstance(job, AlignJob):
        metrics += job.reward_weights
    if isinstance(job, SynthesizeJob):
        metrics += [x.metric for x in job.optimised_on]
    return [*(getattr(job, key, None) for key in keys), *_metric_models(job, metrics)]


def _metric_models(job: Settings, metrics: Collection[str]) -> list[str]:
    return [getattr(job, f"{name}_model") for name in NEURAL if name in metrics]


def dry_run(graph: Graph) -> DryRun:
    hardware, states = hardware_for(graph.recipe, may_assume=True), step_states(graph.steps)
    if any(state.name == "running" for state in states.values()):
        hardware = _when_idle(hardware)
    estimator, listed = Estimator(graph, hardware), []
    for step in graph.steps:
        state, estimate = states[step.out], None
        try:
            estimate = None if state.name == "done" else estimator.step(step, state.work_left)
        except LlmmtError as error:
            state = State("refused", str(error))
        listed.append((step.stage_name, step.out, state, estimate))
    evaluation, estimate = graph.evaluation(), None
    with suppress(LlmmtError):  # a system that cannot be opened is reported by the real run
        estimate = estimator.evaluation()
    listed.append(("evaluate", evaluation.out, State("to do"), estimate))

    named = [name for step in graph.steps for name in _models_of(step.job)]
    named += [system.path for system in evaluation.system.values() if not system.is_served]
    named += _metric_models(evaluation, evaluation.metrics)
    models = [x for x in dict.fromkeys(named) if x and x != "none" and not graph.steps.making(x)]
    estimates = [estimate for *_, estimate in listed if estimate]
    return DryRun(
        steps=[
            {"stage": stage, "out": str(out.relative_to(graph.steps.folder))}
            | {"state": state.name, "reason": state.reason}
            | {"seconds": estimate and estimate.seconds, "disk": estimate and estimate.disk}
            for stage, out, state, estimate in listed
        ],
        devices=f"{hardware.count} x {hardware.name}",
        seconds=sum(estimate.seconds for estimate in estimates),
        disk=most_disk(estimates),
        data={f"{x} {x.langs}": str(x.availability(langs_of(x))) for x in graph.data + graph.tests}
        | {str(file): "at hand" if file.is_file() else "missing" for file in graph.texts},
        models=models,
        servers={n: x.url for n, x in graph.recipe.systems.items() if x.url},
    )
