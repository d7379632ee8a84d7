"""Everything that can be found wrong with a run before its first training step."""

import math
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from llmmt.corpus.pairs import Corpus
from llmmt.corpus.sets.catalogue import SetUnavailable
from llmmt.models.folders import ModelFolder
from llmmt.recipe.advice import in_recipe_terms
from llmmt.recipe.corpora import langs_of
from llmmt.recipe.dry_run import hardware_for, most_disk
from llmmt.recipe.earlier import work_folder
from llmmt.recipe.estimates import Estimate, Estimator
from llmmt.recipe.graph import Graph
from llmmt.recipe.rehearsal import check_systems, try_metrics
from llmmt.recipe.schema import Item
from llmmt.recipe.states import State, step_states
from llmmt.recipe.steps import RecipeStep
from llmmt.report.evaluation import Sentences
from llmmt.report.layout import size_in_bytes
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied, require_file
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.progress import say
from llmmt.stages.data.held_out import describe_overlap
from llmmt.stages.data.pack import PackJob
from llmmt.stages.evaluate.stage import EvaluateSettings
from llmmt.stages.evaluate.texts import read_sets
from llmmt.stages.llm.pretrain import PretrainJob
from llmmt.stages.llm.sft.examples import prepare
from llmmt.stages.llm.sft.prompts import prompts_of_run
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.train.settings import TrainSettings

_SMALL_BYTES, _TOKENIZED_BYTES = 2**28, 2**26


def about(step: RecipeStep) -> AbstractContextManager[None]:
    """Errors name the step, and give their advice as settings of the recipe."""
    place = str(step.out.relative_to(step.out.parent.parent))
    return in_recipe_terms(place, {step.section: type(step.job)} if step.section else {})


def check_before_running(graph: Graph) -> dict[Path, Estimate]:
    """The cheapest checks come first. Returns the estimates of the steps that are not done."""
    for item in graph.data + graph.tests:
        found = item.availability(langs_of(item))
        if found.state == "missing":
            raise LlmmtError(f"{found.places[0]}: no such file. Check the path, and `root`.")
    for file in graph.texts:
        require_file(file)
    states = _checked_states(graph)
    with in_recipe_terms("evaluate", {"evaluate": EvaluateSettings}):
        graph.evaluation().check()
    for item in graph.tests + graph.data:
        with in_recipe_terms("tests" if item in graph.tests else "data", {}):
            _check_corpus(item, is_test=item in graph.tests)
    _warn_of_dev_overlap(graph)
    if not _trainings(graph, states):
        return {}
    texts = _test_sentences(graph)
    check_systems(graph, texts)
    try_metrics(graph, texts)
    return _plan(graph, states)


def check_before_training(graph: Graph) -> dict[Path, State]:
    """Once the data is prepared: what needed a tokenizer, a model or a file that the run makes."""
    states = _checked_states(graph)
    if trainings := _trainings(graph, states):
        check_systems(graph, _test_sentences(graph))
        _check_snapshots(graph, trainings)
        _try_examples(graph, trainings)
    return states


def _trainings(graph: Graph, states: dict[Path, State]) -> list[RecipeStep]:
    return [step for step in graph.steps if step.trains and states[step.out].work_left]


def _test_sentences(graph: Graph) -> list[Sentences]:
    return list(read_sets(graph.entries, graph.evaluation())[0].values())


def _checked_states(graph: Graph) -> dict[Path, State]:
    """Raises for a step that would be refused, as its stage would only after those before it."""
    states = step_states(graph.steps)
    for step in (step for step in graph.steps if states[step.out].name != "done"):
        with about(step):
            if states[step.out].name == "running":
                raise LlmmtError("another job is writing it. Wait for that; see `llmmt status`.")
            if states[step.out].name == "refused":
                raise LlmmtError(states[step.out].reason)
            step.job.check()
            _check_model(graph, step)
    return states


def _check_snapshots(graph: Graph, trainings: list[RecipeStep]) -> None:
    """Refuse a quality curve whose pretraining would end before its first snapshot."""
    from llmmt.train.schedule import Schedule

    curves = [name for name, system in graph.recipe.systems.items() if system.quality_curve]
    needed = {step.out for name in curves for step in graph.steps_for(name)}
    for step in (step for step in trainings if step.out in needed):
        if isinstance(job := step.job, PretrainJob) and job.snapshot_every:
            counts = [Manifest.read(path / MANIFEST).results["rows"] for path in job.data]
            weights = job.weights or [1] * len(counts)
            rows = math.ceil(sum(map(math.prod, zip(counts, weights, strict=True))))
            if (updates := Schedule(job, rows).total) <= job.snapshot_every:
                with about(step):
                    raise LlmmtError(
                        f"it makes {updates:,} updates, so `quality_curve` would have no "
                        "snapshot to score. Lower --snapshot-every."
                    )


def _try_examples(graph: Graph, trainings: list[RecipeStep]) -> None:
    """Tokenize each small fine-tuning set, with the model that the one to be tuned starts from."""
    tried = set()
    for step in trainings if len(trainings) > 1 else ():
        if not isinstance(step.job, SftJob) or work_folder(step.out).has_progress:
            continue
        job = step.job.model_copy(update={"model": graph.steps.origin(step.job.model)})
        maker = graph.steps.making(job.model)
        key = job.model_dump_json(exclude={*TrainSettings.model_fields, "out"})
        size = sum(file.stat().st_size for file in [*job.corpus, *job.also.values()])
        if key not in tried and size < _TOKENIZED_BYTES and (not maker or maker.out.exists()):
            tried.add(key)
            with about(step), TemporaryDirectory(prefix=".trial-", dir=graph.steps.folder) as work:
                model = ModelFolder(job.model)
                prompts = prompts_of_run(job, model, Path(work), None)
                prepare(job, model, prompts, emptied(Path(work) / "examples"))


def _check_model(graph: Graph, step: RecipeStep) -> None:
    """A base model exists, takes the rows, and can be trained in the way that is asked."""
    job = step.job
    model = job.tokenizer if isinstance(job, PackJob) else getattr(job, "model", None)
    origin = graph.steps.origin(model) if model else None
    if not origin or ((maker := graph.steps.making(origin)) and not maker.out.exists()):
        return
    folder = ModelFolder(origin)
    if isinstance(job, PackJob) and folder.max_length and job.length > folder.max_length:
        raise LlmmtError(f"--length is {job.length}, but {origin} takes {folder.max_length}.")
    if isinstance(job, PretrainJob | SftJob):
        folder.check_tokenizer_fits()
        job.check_model(folder)


def _plan(graph: Graph, states: dict[Path, State]) -> dict[Path, Estimate]:
    """Refuse training that does not fit the memory or the disk."""
    estimator, estimates = Estimator(graph, hardware_for(graph.recipe, may_assume=False)), {}
    for step in (step for step in graph.steps if states[step.out].work_left):
        with about(step):
            if estimate := estimator.step(step, states[step.out].work_left):
                estimates[step.out] = estimate
    folder = graph.steps.folder
    free = shutil.disk_usage(next(x for x in (folder, *folder.parents) if x.exists())).free
    # The estimates include what a resumed step has written already.
    written = sum(x.stat().st_size for x in folder.glob("*/*.partial/**/*") if x.is_file())
    # The data's size is only a guess, so it gets a warning. A replaced model frees its own space.
    training = [
        estimate._replace(disk=0) if step.out.exists() else estimate
        for step in _trainings(graph, states)
        if (estimate := estimates.get(step.out))
    ]
    if (needed := most_disk(training)) > free + written:
        raise LlmmtError(
            f"Training needs about {size_in_bytes(needed)} for its models and checkpoints, but "
            f"{folder} has {size_in_bytes(free)} free. Free some space, or choose another --out."
        )
    if (needed := most_disk(list(estimates.values()))) > free + written:
        say(f"run: it may need {size_in_bytes(needed)} of disk; {size_in_bytes(free)} is free")
    return estimates


def _warn_of_dev_overlap(graph: Graph) -> None:
    def opened(items: list[Item]) -> dict[str, Corpus]:
        """A text that serves both directions counts once."""
        at_hand = [x for x in items if x.availability(langs_of(x)).state != "apply"]
        corpora = [(x, x.open(langs_of(x))) for x in at_hand]
        distinct = {frozenset(corpus.files): (x, corpus) for x, corpus in reversed(corpora)}
        return {f"{x} ({x.langs})": corpus for x, corpus in distinct.values()}

    tests = opened(graph.tests)
    for name, dev in opened(graph.devs).items():
        for warning in describe_overlap(dev, f"the dev set {name}", tests):
            say(f"run: {warning}")


def _check_corpus(item: Item, is_test: bool) -> None:
    if is_test and item.availability(langs_of(item)).state == "apply":
        return
    try:
        corpus = item.open(langs_of(item))
    except SetUnavailable as error:
        if not is_test:
            raise
        raise LlmmtError(
            f"{error} Training pairs are checked against every test set, so fetch it first, or "
            "leave it out of `tests`."
        ) from None
    # The stage that reads a large corpus checks all of it first, and only once.
    small = sum(file.stat().st_size for file in corpus.files) < _SMALL_BYTES
    corpus.check() if small else corpus.check_direction()
