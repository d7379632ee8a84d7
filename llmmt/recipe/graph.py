"""A recipe as steps, and the evaluation that ends them."""

from dataclasses import dataclass
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.recipe.corpora import Corpora
from llmmt.recipe.schema import Item, Recipe
from llmmt.recipe.steps import RecipeSteps, earlier_jobs
from llmmt.recipe.wiring import Wiring
from llmmt.stages.evaluate.stage import EvaluateJob
from llmmt.stages.evaluate.suite import Suite, SuiteSet


@dataclass(frozen=True)
class Graph:
    steps: RecipeSteps
    evaluation: EvaluateJob
    data: list[Item]
    """Every corpus that comes from outside the run, the test sets aside."""
    tests: list[Item]
    texts: list[Path]
    devs: list[Item]


def build_graph(recipe: Recipe, root: Path, folder: Path, overwrite: bool) -> Graph:
    """No corpus is read, and nothing is downloaded."""
    # Twice: only the whole recipe shows which of the earlier outputs must keep their places.
    survey = _graph(
        recipe, root, RecipeSteps(folder, overwrite, earlier_jobs(folder), surveying=True)
    )
    return _graph(recipe, root, RecipeSteps(folder, overwrite, survey.steps.still_wanted()))


def _graph(recipe: Recipe, root: Path, steps: RecipeSteps) -> Graph:
    sets = recipe.tests.beside(root).root.items()
    suite = Suite.model_construct({name: _narrowed(x, recipe.langs) for name, x in sets})
    tests = [
        Item(
            **entry.spec.model_dump(exclude={"langs", "references"}),
            langs=entry.spec.read_as(entry.langs),
        )
        for entry in suite.entries()
    ]
    tests = _distinct(tests)
    # A set that must be applied for cannot be looked at; the report names it as missing.
    held_out = [x for x in tests if x.availability(x.langs or recipe.langs).state != "apply"]
    systems, data, texts, devs = {}, [], [], []
    for name, system in recipe.systems.items():
        corpora = Corpora(steps, name, system, recipe.langs, root, held_out)
        seeds: list[int | None] = [*system.seeds]
        for seed in seeds or [None]:
            wiring = Wiring(corpora, seed)
            for langs, path in wiring.models().items():
                # One model that no seed reaches must not pass for several runs with no spread.
                run = f"{name}@{seed}" if wiring.reseeded else name
                key = f"{run}:{langs}" if langs else run
                systems[key] = {"path": path, "translate": system.translate}
        data += corpora.used
        devs += corpora.devs
        texts += [root / file for file in system.data.replay + system.data.mono_dev]
    shown = [step.out for step in steps if step.trains or step.stage_name in ("filter", "exclude")]
    fields = {"suite": suite, "system": systems, "baseline": recipe.baseline, "manifests": shown}
    fields |= {"out": steps.folder / "report", "overwrite": steps.overwrite}
    evaluation = EvaluateJob.parse(recipe.evaluate.model_dump(exclude_unset=True) | fields)
    return Graph(
        steps, evaluation, _distinct(data), tests, list(dict.fromkeys(texts)), _distinct(devs)
    )


def _narrowed(test: SuiteSet, langs: Langs) -> SuiteSet:
    """Of a public set with many language pairs, such as wmt23, the recipe's own by default."""
    if test.langs or len(test.directions) <= 2:
        return test
    own = [x for x in (langs, langs.reversed) if x.closest(test.directions)] or [langs]
    return test.model_copy(update={"langs": tuple(own)})


def _distinct(items: list[Item]) -> list[Item]:
    return list({item.model_dump_json(): item for item in items}.values())
