"""Everything that can be found wrong with a run before its first long step."""

from llmmt.corpus.pairs import Corpus
from llmmt.corpus.sets.catalogue import SetUnavailable
from llmmt.models.folders import ModelFolder
from llmmt.recipe.corpora import langs_of
from llmmt.recipe.graph import Graph
from llmmt.recipe.schema import Item, Recipe
from llmmt.recipe.steps import RecipeStep
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.hub import fetch
from llmmt.runtime.manifest import Manifest, manifest_of
from llmmt.runtime.outputs import setting_changes
from llmmt.runtime.progress import say
from llmmt.stages.data.held_out import describe_overlap
from llmmt.stages.data.pack import PackJob
from llmmt.stages.llm.plan import plan
from llmmt.stages.llm.pretrain import PretrainJob
from llmmt.stages.llm.sft.settings import LoraSettings, SftJob
from llmmt.train.settings import FitSettings

_SMALL_BYTES = 2**28


def check_before_running(recipe: Recipe, graph: Graph) -> None:
    """The cheapest checks come first."""
    made = {str(step.out) for step in graph.steps}
    corpora = graph.data + graph.tests
    for item in corpora:
        found = item.availability(langs_of(item))
        if found.state == "missing":
            raise LlmmtError(f"{found.places[0]}: no such file. Check the path, and `root`.")
    for file in graph.texts:
        require_file(file)
    for step in graph.steps:
        _refuse_changed_settings(step)
    for name, system in graph.evaluation.system.items():
        if system.path not in made and not system.local.exists():
            try:
                fetch(system.path, ["config.json"])
            except LlmmtError as error:
                raise LlmmtError(f"system {name}: {error}") from None
    to_do = [step for step in graph.steps if not step.out.exists()]
    for step in to_do:
        step.job.check()
    graph.evaluation.check()
    for item in graph.tests + graph.data:
        _check_corpus(item, is_test=item in graph.tests)
    _warn_of_dev_overlap(graph)
    _check_models(recipe, to_do, made)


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


def _refuse_changed_settings(step: RecipeStep) -> None:
    """The stage would refuse too, but only after the steps before it."""
    record = manifest_of(step.out)
    if step.trains and not step.job.overwrite and record.exists():
        earlier = Manifest.read(record)
        if changes := setting_changes(step.job, earlier, inputs=earlier.inputs):
            raise LlmmtError(
                f"{step.out} holds the work of a different job: {'; '.join(changes)}. Undo that "
                "change, give the system a new name, or pass --overwrite to replace it."
            )


def _check_models(recipe: Recipe, to_do: list[RecipeStep], made: set[str]) -> None:
    """Each base model exists, takes the rows, and can be trained on this machine."""
    lengths, planned = {}, set()
    for step in to_do:
        job = step.job
        if isinstance(job, PackJob) and job.tokenizer not in made:
            lengths[job.tokenizer], most = job.length, ModelFolder(job.tokenizer).max_length
            if most and job.length > most:
                raise LlmmtError(f"pack.length is {job.length}, but {job.tokenizer} takes {most}.")
        if isinstance(job, PretrainJob | SftJob) and job.model not in made:
            ModelFolder(job.model).check_tokenizer_fits()
            fields = job.model_dump(include={*FitSettings.model_fields, "model", "batch_size"})
            if isinstance(job, SftJob):
                fields |= job.model_dump(include={*LoraSettings.model_fields, "method"})
            else:
                fields["length"] = lengths.get(job.model)
            overruled = job.micro_batch and job.recompute is not None
            if not (recipe.launcher or overruled or str(fields) in planned):
                planned.add(str(fields))
                plan(gpus=recipe.gpus, **fields)
