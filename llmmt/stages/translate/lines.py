"""Translating a block of lines, and ranking each line's candidates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.decode.backend import Backend, TooLong, Translation, TranslationOptions
from llmmt.decode.search import OnProgress
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say
from llmmt.stages.translate.settings import TranslateSettings

if TYPE_CHECKING:
    from llmmt.metrics.utility import Utility


def check_lines(
    backend: Backend, task: TranslationOptions, lines: Sequence[str], name: str, done: int
) -> None:
    """Refuse a line that is too long. `done` lines of `name` came before these."""
    try:
        backend.check(list(map(one_line, lines)), task)
    except TooLong as error:
        raise LlmmtError(f"{name}, line {done + error.index + 1}: {error}") from None


def translate_n_best(
    backend: Backend,
    task: TranslationOptions,
    settings: TranslateSettings,
    lines: Sequence[str],
    tick: OnProgress,
) -> list[list[Translation]]:
    """Up to `task.n_best` translations of each line, best first. An empty line has none."""
    lines = list(map(one_line, lines))
    sources = list(dict.fromkeys(filter(None, lines)))
    tick(len(lines) - len(sources))
    utility = None  # loaded first, so that the decoder sees how much memory it leaves
    if settings.mbr:
        utility = _utility(settings.utility, settings.comet_model)
    elif settings.rerank:
        utility = _utility("qe", settings.qe_model)
    groups = backend.translate(sources, task, tick) if sources else []
    if utility:
        groups = _by_score(utility, sources, groups, task.langs if settings.rerank else None)
    elif task.search.samples > 1:
        groups = [sorted(group, key=lambda x: -(x.log_prob or 0)) for group in groups]
    found = dict(zip(sources, groups, strict=True))
    return [found[line][: task.n_best] if line else [] for line in lines]


@lru_cache(maxsize=1)
def _utility(name: Literal["comet", "chrf", "qe"], model: str) -> "Utility":
    from llmmt.metrics.utility import mbr_utility, qe_utility

    return qe_utility(model) if name == "qe" else mbr_utility(name, model)


def _by_score(
    utility: "Utility", sources: list[str], groups: list[list[Translation]], langs: Langs | None
) -> list[list[Translation]]:
    """Each group's distinct texts, best first.

    With `langs`, copies, loops and other languages go last: quality estimation overrates them.
    """
    from llmmt.metrics.utility import faults_last

    texts = [[candidate.text for candidate in group] for group in groups]
    scores = utility(sources, texts)
    merits = faults_last(langs, sources, texts, scores) if langs else scores
    ranked = []
    for group, score, merit in zip(groups, scores, merits, strict=True):
        distinct: dict[str, Translation] = {}
        for index in (-merit).argsort(kind="stable"):
            distinct.setdefault(group[index].text, replace(group[index], score=float(score[index])))
        ranked.append(list(distinct.values()))
    return ranked


def warn_of_limit(count: int) -> None:
    if count:
        say(
            f"translate: {count:,} outputs reached the length limit. Usually the model is "
            "repeating itself; if they were cut short instead, raise --length-ratio."
        )


def warn_of_extra_lines(count: int) -> None:
    if count:
        say(
            f"translate: in {count:,} outputs the model wrote more after a line break. "
            "--line-break says whether that is cut or joined; a stricter --prompt may prevent it."
        )
