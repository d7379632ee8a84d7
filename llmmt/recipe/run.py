"""`llmmt run`: a recipe's steps, each done only if its output is missing or stale."""

import gc
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import to_json

from llmmt.corpus.generated import write_demo_corpus
from llmmt.recipe.advice import in_recipe_terms
from llmmt.recipe.dry_run import DryRun, dry_run
from llmmt.recipe.graph import Graph, build_graph
from llmmt.recipe.preflight import about, check_before_running, check_before_training
from llmmt.recipe.reading import read_recipe
from llmmt.recipe.rehearsal import refuse_other_language
from llmmt.recipe.status import LOG, record_steps
from llmmt.recipe.steps import RecipeStep
from llmmt.report.terminal import PrintableEvaluation
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import deepspeed_launcher, run_launched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.progress import logging_to, say
from llmmt.runtime.ranks import Ranks
from llmmt.runtime.settings import Accepts, Role, Settings, as_list, split_commas, stage
from llmmt.stages.evaluate.stage import EvaluateSettings, evaluate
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
    """List each step's state, time and disk, and the downloads, and do nothing."""
    overwrite: bool = False
    """Replace trained models whose data or settings have changed."""
    redo: Annotated[tuple[str, ...], BeforeValidator(split_commas)] = ()
    """Steps to do again though they are up to date, with commas between: sft/mix, a whole folder
    such as rows, or report."""


class Outcome(PrintableEvaluation):
    shown_samples: int = 0

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.sample_text(self.shown_samples), super().__str__()]))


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
    graph.steps.redo(name for name in job.redo if name != "report")
    if job.dry_run:
        return dry_run(graph)
    if recipe.generated_corpus:
        say("The corpus is generated from a toy grammar, with bad pairs mixed in.")
        write_demo_corpus(root)
    estimates = {out: x.seconds for out, x in check_before_running(graph).items()}
    with logging_to(folder / LOG):
        say(f"run: {' '.join([job.recipe, *job.overrides])}")
        runner = _Runner(estimates, redo_report="report" in job.redo)
        runner.make_systems(graph)
        if any(system.quality_curve for system in recipe.systems.values()):
            # Only a finished pretraining shows which snapshots there are to fine-tune.
            graph = build_graph(recipe, root, folder, job.overwrite)
            runner.make_systems(graph)
        evaluation = runner.report(graph, None)
    return Outcome(**dict(evaluation), shown_samples=recipe.samples)


class _Runner:
    def __init__(self, estimates: dict[Path, float], redo_report: bool) -> None:
        self._estimates, self._redo_report = estimates, redo_report
        self._visited: set[Path] = set()

    def make_systems(self, graph: Graph) -> None:
        """Score what needs no training, prepare all data, then train, the baseline first.

        So whatever can fail does so early, and the report grows system by system.
        """
        steps, baseline = graph.steps, graph.recipe.baseline
        needs = {name: graph.steps_for(name) for name in graph.systems}
        ready = [name for name in needs if not needs[name]]
        waiting = sorted((x for x in needs if needs[x]), key=lambda name: name != baseline)
        preparing = [x for x in steps if not any(y.trains for y in steps.needed_for([x.out]))]
        order = [*preparing, *(step for name in waiting for step in needs[name]), *steps]
        self._order = list(dict.fromkeys(step.out for step in order))
        record_steps(steps.folder, {out: self._estimates.get(out) for out in self._order})
        if ready and any(not step.out.exists() for step in steps):
            # What overlaps the training data is known only once that is prepared.
            self._do(graph, steps.needed_for(path for x in graph.seen.values() for path in x))
            refuse_other_language(self.report(graph, ready), graph.evaluation(ready).system)
        self._do(graph, preparing)
        check_before_training(graph)
        for name in waiting:
            ready.append(name)
            if self._do(graph, needs[name]) and name != waiting[-1]:
                self.report(graph, ready)
        self._do(graph, steps)  # such as models of directions that no test set has

    def report(self, graph: Graph, systems: list[str] | None) -> PrintableEvaluation:
        job = graph.evaluation(systems)
        with in_recipe_terms("evaluate", {"evaluate": EvaluateSettings}):
            redo = self._redo_report and systems is None
            evaluation = evaluate.run(job.model_copy(update={"redo": redo}))
        if systems is not None:
            say(f"run: {job.out / 'report.html'} now has {', '.join(systems)}")
        return evaluation

    def _do(self, graph: Graph, steps: Iterable[RecipeStep]) -> bool:
        """Whether any of these steps had to be done."""
        worked = False
        for step in (step for step in steps if step.out not in self._visited):
            self._visited.add(step.out)
            with about(step):
                if not step.job.output().finished():
                    place = f"{self._order.index(step.out) + 1}/{len(self._order)}"
                    say(f"\n[{place}] {step.out.relative_to(graph.steps.folder)}")
                    say(str(_run_step(step, graph)))
                    worked = True
        return worked


def _run_step(step: RecipeStep, graph: Graph) -> Manifest:
    recipe = graph.recipe
    launcher = recipe.launcher or (deepspeed_launcher(recipe.gpus) if recipe.gpus > 1 else None)
    if launcher and STAGES[step.stage_name].distributed:
        return Manifest(**run_launched(launcher, step.stage_name, step.job, graph.steps.folder))
    manifest = step.stage.run(step.job)
    if step.trains:
        gc.collect()  # hooks tie a trained model into cycles, and the next step needs its memory
    return manifest
