"""Everything that can be found wrong with a run before its first training step."""

import math
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from llmmt.models.folders import ModelFolder
from llmmt.recipe.advice import about, in_recipe_terms
from llmmt.recipe.data_checks import check_contents, require_files
from llmmt.recipe.dry_run import hardware_for, most_disk
from llmmt.recipe.earlier import work_folder
from llmmt.recipe.estimates import Estimate, Estimator
from llmmt.recipe.graph import Graph
from llmmt.recipe.rehearsal import check_systems, check_teacher, try_metrics, try_rewards
from llmmt.recipe.states import State, step_states
from llmmt.recipe.steps import RecipeStep
from llmmt.recipe.volume import weighted_total
from llmmt.report.evaluation import Sentences
from llmmt.report.layout import size_in_bytes
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.runtime.progress import say
from llmmt.stages.data.pack import PackJob
from llmmt.stages.data.synthesize.settings import SynthesizeJob
from llmmt.stages.data.synthesize.text import check_text
from llmmt.stages.evaluate.stage import EvaluateSettings
from llmmt.stages.evaluate.texts import read_sets
from llmmt.stages.llm.align.settings import AlignJob
from llmmt.stages.llm.pretrain import PretrainJob
from llmmt.stages.llm.sft.examples import prepare
from llmmt.stages.llm.sft.prompts import prompts_of_run
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.train.settings import TrainSettings

_TOKENIZED_BYTES = 2**26


def check_before_running(graph: Graph) -> dict[Path, Estimate]:
    """The cheapest checks come first. Returns the estimates of the steps that are not done."""
    require_files(graph)
    states = _checked_states(graph)
    with in_recipe_terms("evaluate", {"evaluate": EvaluateSettings}):
        graph.evaluation().check()
    check_contents(graph, states)
    _check_teachers(graph, states)
    if not any(step.is_costly and states[step.out].work_left for step in graph.steps):
        return {}
    texts = _test_sentences(graph)
    check_systems(graph, texts)
    try_metrics(graph, texts)
    try_rewards((x.job for x in _trainings(graph, states) if isinstance(x.job, AlignJob)), texts)
    return _plan(graph, states)


def check_before_training(graph: Graph) -> dict[Path, State]:
    """Once the data is prepared: what needed a tokenizer, a model or a file that the run makes."""
    states = _checked_states(graph)
    if trainings := _trainings(graph, states):
        check_systems(graph, _test_sentences(graph))
        _check_teachers(graph, states)
        # Those that learn from a teacher are checked when their pairs have been made.
        prepared = [step for step in trainings if _has_its_data(graph, step, states)]
        _check_snapshots(graph, prepared)
        if len(trainings) > 1:
            _try_examples(graph, prepared)
    return states


def _has_its_data(graph: Graph, step: RecipeStep, states: dict[Path, State]) -> bool:
    parents = filter(None, map(graph.steps.making, step.inputs))
    return all(x.trains or states[x.out].name == "done" for x in parents)


def _check_teachers(graph: Graph, states: dict[Path, State]) -> None:
    for step in (step for step in graph.steps if states[step.out].work_left):
        if isinstance(job := step.job, SynthesizeJob):
            with about(step):
                for file in (file for file in job.text if not graph.steps.making(file)):
                    check_text(job, file)
                check_teacher(graph, job)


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
            rows = math.ceil(weighted_total(counts, job.weights))
            if (updates := Schedule(job, rows).total) <= job.snapshot_every:
                with about(step):
                    raise LlmmtError(
                        f"it makes {updates:,} updates, so `quality_curve` would have no "
                        "snapshot to score. Lower --snapshot-every."
                    )


def _try_examples(graph: Graph, trainings: list[RecipeStep]) -> None:
    """Tokenize each small fine-tuning set, with the model that the one to be tuned starts from."""
    tried = set()
    for step in trainings:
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
    is_checked = model and not isinstance(job, SynthesizeJob)  # a teacher is tried on its own
    origin = graph.steps.origin(model) if model and is_checked else None
    if not origin or ((maker := graph.steps.making(origin)) and not maker.out.exists()):
        return
    folder = ModelFolder(origin)
    if isinstance(job, PackJob) and folder.max_length and job.length > folder.max_length:
        raise LlmmtError(f"--length is {job.length}, but {origin} takes {folder.max_length}.")
    if isinstance(job, PretrainJob | SftJob | AlignJob):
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
