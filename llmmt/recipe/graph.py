"""A recipe as steps, and the evaluation of what they make."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.recipe.corpora import Corpora
from llmmt.recipe.earlier import earlier_jobs, moved_inputs
from llmmt.recipe.order import in_dependency_order
from llmmt.recipe.schema import Item, Recipe, System
from llmmt.recipe.steps import RecipeStep, RecipeSteps
from llmmt.recipe.teachers import Models, WiredSystem
from llmmt.recipe.wiring import Wiring
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.gather import Part
from llmmt.stages.evaluate.stage import EvaluateJob
from llmmt.stages.evaluate.suite import Suite, SuiteEntry, SuiteSet


@dataclass
class Graph:
    recipe: Recipe
    steps: RecipeSteps
    suite: Suite
    tests: list[Item]
    systems: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """For each system, its entries in `evaluate`'s `system`: one for each seed and direction."""
    curves: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each system with a `quality_curve`, its snapshots' systems and pretraining tokens."""
    data: list[Item] = field(default_factory=list)
    """Every corpus that comes from outside the run, the test sets aside."""
    devs: list[Item] = field(default_factory=list)
    aligned_on: list[Item] = field(default_factory=list)
    texts: list[Path] = field(default_factory=list)
    seen: dict[str, list[Path]] = field(default_factory=dict)
    """For each test set that was added after training, the training text that may hold some."""

    @property
    def entries(self) -> list[SuiteEntry]:
        """The test sets, in the directions that some system is for."""
        systems = self.recipe.systems.values()
        return [x for x in self.suite.entries() if any(s.is_for(x.langs) for s in systems)]

    def steps_for(self, system: str) -> list[RecipeStep]:
        return self.steps.needed_for(entry["path"] for entry in self.systems[system].values())

    def evaluation(self, systems: Collection[str] | None = None) -> EvaluateJob:
        """The job that compares these systems, or all."""
        names = [name for name in self.systems if systems is None or name in systems]
        shown = [x for x in self.steps if x.trains or x.stage_name in ("filter", "exclude")]
        sets = {name: self._with_seen(x) for name, x in self.suite.root.items()}
        fields = {
            "suite": Suite.model_construct(sets),
            "langs": list(dict.fromkeys(entry.langs for entry in self.entries)),
            "system": {key: x for name in names for key, x in self.systems[name].items()},
            "baseline": self.recipe.baseline if self.recipe.baseline in names else None,
            "manifests": [step.out for step in shown if systems is None or step.out.exists()],
            "out": self.steps.folder / "report",
            "overwrite": self.steps.overwrite,
        }
        if curves := {name: x for name, x in self.curves.items() if set(x) <= set(names)}:
            fields["curves"] = curves
        return EvaluateJob.parse(self.recipe.evaluate.model_dump(exclude_unset=True) | fields)

    def _with_seen(self, test: SuiteSet) -> SuiteSet:
        seen = self.seen.get(str(test))
        return test.model_copy(update={"seen_in": [*test.seen_in, *seen]}) if seen else test


def build_graph(
    recipe: Recipe, root: Path, folder: Path, overwrite: bool, with_curves: bool = True
) -> Graph:
    """No corpus is read, and nothing is downloaded."""
    earlier = earlier_jobs(folder)

    def built(reserved: list[Path] | None) -> Graph:
        return _graph(recipe, root, RecipeSteps(folder, overwrite, earlier, reserved), with_curves)

    # A survey first: only the whole recipe shows which earlier outputs must keep their paths.
    survey = list(built(None).steps) if earlier else []
    if moves := moved_inputs(earlier, {path for step in survey for path in step.inputs}, root):
        earlier = earlier_jobs(folder, moves)
        survey = list(built(None).steps)
    return built([step.out for step in survey if step.out in earlier])


def _graph(recipe: Recipe, root: Path, steps: RecipeSteps, with_curves: bool) -> Graph:
    sets = recipe.tests.beside(root).root.items()
    suite = Suite.model_construct({name: _narrowed(x, recipe.langs) for name, x in sets})
    options = set(Part.model_fields) - {"langs"}
    tests = [
        Item(**entry.spec.model_dump(include=options), langs=entry.spec.read_as(entry.langs))
        for entry in suite.entries()
    ]
    graph = Graph(recipe, steps, suite, _distinct(tests))
    # A set that must be applied for cannot be looked at; the report names it as missing.
    held_out = [x for x in graph.tests if x.availability(x.langs or recipe.langs).state != "apply"]
    devs = [item.beside(root) for system in recipe.systems.values() for item in system.data.dev]
    wired: dict[str, WiredSystem] = {}
    for name in in_dependency_order(recipe.systems):
        system = recipe.systems[name]
        corpora = Corpora(
            steps, name, system, recipe.langs, root, held_out, devs, graph.seen, wired
        )
        wired[name] = _add_system(graph, corpora, with_curves)
        graph.data = _distinct(graph.data + corpora.used)
        graph.devs = _distinct(graph.devs + corpora.devs)
        graph.aligned_on = _distinct(graph.aligned_on + corpora.aligned_on)
        texts = [root / file for file in system.data.replay + system.data.mono_dev]
        graph.texts = list(dict.fromkeys(graph.texts + texts + corpora.texts))
    # The report keeps the recipe's order, in which each system's snapshots follow it.
    shown = (x for name in recipe.systems for x in (name, *graph.curves.get(name, ())))
    graph.systems = {name: graph.systems[name] for name in shown if name in graph.systems}
    return graph


def _add_system(graph: Graph, corpora: Corpora, with_curves: bool) -> WiredSystem:
    name, system = corpora.name, corpora.system
    tested = list(dict.fromkeys(x.langs for x in graph.entries if system.is_for(x.langs)))
    wired = WiredSystem(name, system, graph.recipe.evaluate, corpora.root)
    seeds: list[int | None] = [*system.seeds]
    for seed in seeds or [None]:
        own_data = replace(corpora, seed=seed) if "synthesize" in system.reseed else corpora
        wiring = Wiring(own_data, seed)
        wired.runs.append(wiring.models())
        made = {name: wired.runs[-1].finished}
        if with_curves and (points := wiring.snapshot_models()):
            made |= {point.system: point.models for point in points if point.system != name}
            graph.curves[name] = {point.system: point.tokens for point in points}
        for shown_as, models in made.items():
            # One model that no seed reaches must not pass for several runs with no spread.
            run = f"{shown_as}@{seed}" if wiring.reseeded else shown_as
            for langs, path in _for_tests(models, system, tested):
                entry = {"path": path, "translate": system.translate, **wired.serving}
                graph.systems.setdefault(shown_as, {})[f"{run}:{langs}" if langs else run] = entry
    is_needed = any(name in other.needs for other in graph.recipe.systems.values())
    if name not in graph.systems and (name == graph.recipe.baseline or not is_needed):
        offered = ", ".join(dict.fromkeys(str(x.langs) for x in graph.suite.entries()))
        raise LlmmtError(
            f"system {name} is for no direction of the tests ({offered}). Change its `directions`, "
            "or add a test set."
        )
    return wired


def _for_tests(
    models: Models, system: System, tested: list[Langs]
) -> Iterator[tuple[Langs | None, str]]:
    """The models that have something to translate, each limited to the system's `directions`."""
    for langs, path in models.items():
        if langs is None and system.directions:
            yield from ((direction, path) for direction in tested)
        elif tested and (langs is None or langs.closest(tested)):
            yield langs, path


def _narrowed(test: SuiteSet, langs: Langs) -> SuiteSet:
    """Of a public set with many language pairs, such as wmt23, the recipe's own by default."""
    if test.langs or len(test.directions) <= 2:
        return test
    own = [x for x in (langs, langs.reversed) if x.closest(test.directions)] or [langs]
    return test.model_copy(update={"langs": tuple(own)})


def _distinct(items: list[Item]) -> list[Item]:
    return list({item.model_dump_json(): item for item in items}.values())
