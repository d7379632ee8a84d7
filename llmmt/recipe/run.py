"""`llmmt run`: a recipe's steps, each done only if its output is missing or stale."""

import gc
import sys
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import to_json

from llmmt.corpus.generated import write_demo_corpus
from llmmt.recipe.advice import about, in_recipe_terms
from llmmt.recipe.dry_run import DryRun, dry_run
from llmmt.recipe.graph import Graph, build_graph
from llmmt.recipe.preflight import check_before_running, check_before_training
from llmmt.recipe.reading import read_recipe
from llmmt.recipe.rehearsal import refuse_other_language
from llmmt.recipe.schema import Recipe
from llmmt.recipe.states import step_states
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
    graph = _first_graph(job, recipe, root, folder)
    if job.dry_run:
        return dry_run(graph)
    if recipe.generated_corpus:
        say("The corpus is generated from a toy grammar, with bad pairs mixed in.")
        write_demo_corpus(root)
    estimates = {out: x.seconds for out, x in check_before_running(graph).items()}
    with logging_to(folder / LOG):
        say(f"run: {' '.join([job.recipe, *job.overrides])}")
        _announce(graph)
        runner = _Runner(estimates, redo_report="report" in job.redo)
        runner.make_systems(graph)
        if curves := [name for name, system in recipe.systems.items() if system.quality_curve]:
            # Only a finished pretraining shows which snapshots there are to fine-tune.
            graph = build_graph(recipe, root, folder, job.overwrite)
            for name in (name for name in curves if name not in graph.curves):
                say(f"run: {name} has no quality curve, as its pretraining left no snapshots")
            runner.make_systems(graph)
        evaluation = runner.report(graph, None)
    return Outcome(**dict(evaluation), shown_samples=recipe.samples)


def _first_graph(job: RunJob, recipe: Recipe, root: Path, folder: Path) -> Graph:
    """Without quality curves if a pretraining may be replaced, as its snapshots would be too."""

    def built(with_curves: bool) -> Graph:
        graph = build_graph(recipe, root, folder, job.overwrite, with_curves)
        graph.steps.redo(name for name in job.redo if name != "report")
        return graph

    if not (graph := built(True)).curves:
        return graph
    states = step_states(graph.steps)
    pretrained = [x.out for x in graph.steps if x.stage_name == "pretrain" and x.out.exists()]
    return built(False) if any(states[out].work_left for out in pretrained) else graph


def _announce(graph: Graph) -> None:
    for out, difference in graph.steps.variants.items():
        say(f"run: {out.relative_to(graph.steps.folder)} is {difference}")
    for notice in dict.fromkeys(graph.steps.notices):
        say(f"run: {notice}")
    for name in graph.seen:
        say(
            f"run: the test set {name} was added after training began. The models are kept, and "
            "any of its sentences that are in their training data are left out for every system."
        )


class _Runner:
    def __init__(self, estimates: dict[Path, float], redo_report: bool) -> None:
        self._estimates, self._redo_report = estimates, redo_report
        self._order: list[Path] = []
        self._done: set[Path] = set()
        self._reported: list[str] = []

    def make_systems(self, graph: Graph) -> None:
        """Score what needs no training, prepare all data, then train, the baseline first.

        So whatever can fail does so early, and the report grows system by system.
        """
        steps, states = graph.steps, step_states(graph.steps)
        names = sorted(graph.systems, key=lambda name: name != graph.recipe.baseline)
        needs = {name: graph.steps_for(name) for name in names}
        done = {out for out in states if states[out].name == "done"}
        preparing = _cheap_steps(graph, done)
        order = [*preparing, *(step for name in names for step in needs[name]), *steps]
        self._order = list(dict.fromkeys(step.out for step in order))
        self._mark_done(graph, done)
        # A finished model whose data must first be compared would drop out of an early report.
        if not any(state.awaits_input and not state.work_left for state in states.values()):
            self._report_so_far(graph, needs)
        self._do(graph, preparing)
        self._check(graph)
        for name in names:
            self._report_so_far(graph, needs)
            self._make(graph, needs[name])
        self._make(graph, list(steps))  # such as models of directions that no test set has

    def _make(self, graph: Graph, steps: list[RecipeStep]) -> None:
        """Do these steps. What is synthesized among them is prepared and checked at once."""
        for step in (step for step in steps if step.out not in self._done):
            self._do(graph, [step])
            if step.stage_name == "synthesize":
                self._do(graph, _cheap_steps(graph, self._done))
                self._check(graph)

    def _check(self, graph: Graph) -> None:
        states = check_before_training(graph)
        self._mark_done(graph, (out for out in states if states[out].name == "done"))

    def _report_so_far(self, graph: Graph, needs: dict[str, list[RecipeStep]]) -> None:
        """Rewrite the report if more systems are finished, though not all."""
        ready = [name for name in needs if all(step.out in self._done for step in needs[name])]
        if ready not in ([], self._reported, list(needs)):
            self._reported = ready
            # What overlaps the training data is known only once that is prepared.
            self._do(graph, graph.steps.needed_for(chain(*graph.seen.values())))
            refuse_other_language(self.report(graph, ready), graph.evaluation(ready).system)

    def report(self, graph: Graph, systems: list[str] | None) -> PrintableEvaluation:
        job = graph.evaluation(systems)
        with in_recipe_terms("evaluate", {"evaluate": EvaluateSettings}):
            redo = self._redo_report and systems is None
            evaluation = evaluate.run(job.model_copy(update={"redo": redo}))
        if systems is not None:
            say(f"run: {job.out / 'report.html'} now has {', '.join(systems)}")
        return evaluation

    def _do(self, graph: Graph, steps: Iterable[RecipeStep]) -> None:
        for step in [step for step in steps if step.out not in self._done]:
            with about(step):
                if not step.job.output().finished():
                    place = f"{self._order.index(step.out) + 1}/{len(self._order)}"
                    say(f"\n[{place}] {step.out.relative_to(graph.steps.folder)}")
                    say(str(_run_step(step, graph)))
            graph.steps.set_redo(step.out, False)
            self._mark_done(graph, [step.out])

    def _mark_done(self, graph: Graph, outputs: Iterable[Path]) -> None:
        self._done.update(outputs)
        left = {out: None if out in self._done else self._estimates.get(out) for out in self._order}
        record_steps(graph.steps.folder, left)


def _cheap_steps(graph: Graph, done: Collection[Path]) -> list[RecipeStep]:
    """The steps that need no training and no synthesis beyond what is `done`."""
    waiting: set[Path] = set()
    for step in graph.steps:
        parents = (x.out for x in map(graph.steps.making, step.inputs) if x)
        if (step.is_costly and step.out not in done) or not waiting.isdisjoint(parents):
            waiting.add(step.out)
    return [step for step in graph.steps if step.out not in waiting]


def _run_step(step: RecipeStep, graph: Graph) -> Manifest:
    recipe = graph.recipe
    launcher = recipe.launcher or (deepspeed_launcher(recipe.gpus) if recipe.gpus > 1 else None)
    if launcher and STAGES[step.stage_name].distributed:
        _release_memory()
        return Manifest(**run_launched(launcher, step.stage_name, step.job, graph.steps.folder))
    manifest = step.stage.run(step.job)
    if step.is_costly:
        _release_memory()
    return manifest


def _release_memory() -> None:
    """Free what training or scoring left in this process, for the next step or its ranks."""
    gc.collect()  # hooks tie a model into cycles
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
