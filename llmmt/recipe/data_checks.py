"""Checking the corpora and texts that a recipe names, before any step runs."""

from pathlib import Path

from llmmt.corpus.pairs import Corpus
from llmmt.corpus.sets.catalogue import SetUnavailable
from llmmt.recipe.advice import about, in_recipe_terms
from llmmt.recipe.corpora import langs_of
from llmmt.recipe.graph import Graph
from llmmt.recipe.schema import Item
from llmmt.recipe.states import State
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.progress import say
from llmmt.stages.data.exclude import ExcludeJob
from llmmt.stages.data.held_out import describe_overlap
from llmmt.stages.llm.align.corpora import Triples
from llmmt.stages.llm.align.settings import AlignJob

_SMALL_BYTES = 2**28


def require_files(graph: Graph) -> None:
    for item in graph.data + graph.tests:
        found = item.availability(langs_of(item))
        if found.state == "missing":
            raise LlmmtError(f"{found.places[0]}: no such file. Check the path, and `root`.")
    for file in graph.texts:
        require_file(file)


def check_contents(graph: Graph, states: dict[Path, State]) -> None:
    _check_align_data(graph, states)
    for item in graph.tests + [item for item in graph.data if not item.triples]:
        with in_recipe_terms("tests" if item in graph.tests else "data", {}):
            _check_corpus(item, is_test=item in graph.tests)
    _warn_of_dev_overlap(graph)


def _check_align_data(graph: Graph, states: dict[Path, State]) -> None:
    """Triples and source text can be read, and no triples would be taken for pairs."""
    steps = [step for step in graph.steps if states[step.out].work_left]
    jobs = [step.job for step in steps]
    for step in steps:
        if isinstance(step.job, AlignJob) and step.job.needs_references:
            makers = filter(None, map(graph.steps.making, step.inputs))
            if any(isinstance(x.job, ExcludeJob) and x.job.holds == "text" for x in makers):
                with about(step):
                    raise LlmmtError(
                        "its data is source text alone, and the reward needs references. Give "
                        "data.align pairs, or set --reward to qe."
                    )
    with in_recipe_terms("data.align", {}):
        for job in (job for job in jobs if isinstance(job, ExcludeJob) and job.holds != "pairs"):
            if not graph.steps.making(job.corpus[0]):
                job.open_corpus().check_direction()
        for item in (item for item in graph.aligned_on if not item.triples):
            if Triples.found_in(item.open(langs_of(item))):
                raise LlmmtError(f"{item} has rejected translations. Mark it `triples: true`.")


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
