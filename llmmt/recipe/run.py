"""`llmmt run`: a recipe's steps, each done only if its output is missing or stale."""

import gc
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator
from pydantic_core import to_json

from llmmt.corpus.generated import write_demo_corpus
from llmmt.recipe.corpora import langs_of
from llmmt.recipe.graph import Graph, build_graph
from llmmt.recipe.preflight import check_before_running
from llmmt.recipe.reading import read_recipe
from llmmt.recipe.schema import Recipe
from llmmt.recipe.steps import RecipeStep
from llmmt.report.terminal import PrintableEvaluation
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import deepspeed_launcher, run_launched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.progress import say
from llmmt.runtime.ranks import Ranks
from llmmt.runtime.settings import Accepts, Role, Settings, as_list, stage
from llmmt.stages.evaluate.stage import evaluate
from llmmt.stages.table import STAGES


def _as_assignments(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{key}={to_json(item).decode()}" for key, item in value.items()]
    return as_list(value)


Overrides = Annotated[
    list[str], BeforeValidator(_as_assignments), Accepts("str | Mapping[str, Any]")
]


class RunJob(Settings):
    recipe: Annotated[str, BeforeValidator(str), Role.POSITIONAL]
    """A YAML file, or a shipped recipe's name, such as demo."""
    overrides: Annotated[Overrides, Role.POSITIONAL] = []
    """Changes to it, as in sft.epochs=3 systems.mono=false."""
    out: Path
    """The run's folder."""
    dry_run: bool = False
    """List the steps and the downloads, and do nothing."""
    overwrite: bool = False
    """Allow replacing trained models whose data or settings have changed."""


class Outcome(PrintableEvaluation):
    shown_samples: int = 0

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.sample_text(self.shown_samples), super().__str__()]))


class DryRun(BaseModel):
    steps: list[dict[str, str]]
    data: dict[str, str]
    """Where each corpus is, or would come from."""
    models: list[str]
    """Fetched from the hub, unless they are folders or already cached."""

    def __str__(self) -> str:
        steps = [f"  {x['stage']:<15}{x['out']}  ({x['state']})" for x in self.steps]
        data = [f"  {name}: {state}" for name, state in self.data.items()]
        models = [f"  {name}" for name in self.models]
        return "\n".join(["Steps:", *steps, "", "Data:", *data, "", "Models:", *models])


@stage(RunJob)
def run(job: RunJob) -> Outcome | DryRun:
    """Run a recipe: prepare the data, train each system, translate the tests, and compare."""
    if Ranks.from_environment().count > 1:
        raise LlmmtError(
            "Start `llmmt run` once, with gpus=N or launcher=...; it starts the ranks."
        )
    recipe, folder = read_recipe(job.recipe, job.overrides), job.out.resolve()
    root = folder / "generated" if recipe.generated_corpus else recipe.root.expanduser().resolve()
    graph = build_graph(recipe, root, folder, job.overwrite)
    if job.dry_run:
        return _dry_run(graph, folder)
    if recipe.generated_corpus:
        say("The corpus is generated from a toy grammar, with bad pairs mixed in.")
        write_demo_corpus(root)
    check_before_running(recipe, graph)
    steps = list(graph.steps)
    for number, step in enumerate(steps, 1):
        if not step.job.output().finished():
            say(f"\n[{number}/{len(steps)}] {step.out.relative_to(folder)}")
            say(str(_do(step, recipe, folder)))
    return Outcome(**dict(evaluate.run(graph.evaluation)), shown_samples=recipe.samples)


def _do(step: RecipeStep, recipe: Recipe, folder: Path) -> Manifest:
    launcher = recipe.launcher or (deepspeed_launcher(recipe.gpus) if recipe.gpus > 1 else None)
    if launcher and STAGES[step.stage_name].distributed:
        folder.mkdir(parents=True, exist_ok=True)
        return Manifest(**run_launched(launcher, step.stage_name, step.job, folder))
    manifest = step.stage.run(step.job)
    gc.collect()  # hooks tie a trained model into cycles, and the next step needs its memory
    return manifest


def _dry_run(graph: Graph, folder: Path) -> DryRun:
    places = [(step.stage_name, step.out) for step in graph.steps]
    steps = [
        {"stage": name, "out": str(out.relative_to(folder)), "state": _state(out)}
        for name, out in [*places, ("evaluate", graph.evaluation.out)]
    ]
    data = {f"{x} {x.langs}": str(x.availability(langs_of(x))) for x in graph.data + graph.tests}
    named = [getattr(step.job, key, None) for step in graph.steps for key in ("model", "encoder")]
    named += [system.path for system in graph.evaluation.system.values()]
    named += [graph.evaluation.comet_model] * ("comet" in graph.evaluation.metrics)
    made = {None, "none", *(str(out) for _, out in places)}
    return DryRun(
        steps=steps, data=data, models=[str(x) for x in dict.fromkeys(named) if x not in made]
    )


def _state(out: Path) -> str:
    return "there; redone if stale" if out.exists() else "to do"
