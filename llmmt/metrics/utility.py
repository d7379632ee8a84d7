"""Utilities that rank a source's candidates: minimum Bayes risk (MBR), and quality estimation."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, cast

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.metrics.checks import FaultFinder
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.folder import DEFAULT_COMET, DEFAULT_QE, REGRESSION, CometFolder
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.lexical import mutual_chrf
from llmmt.metrics.ngrams import Floats
from llmmt.metrics.scores import DEGENERATE
from llmmt.runtime.errors import LlmmtError

if TYPE_CHECKING:
    from llmmt.metrics.comet.model import CometModel

Utility = Callable[[Sequence[str], Sequence[Sequence[str]]], list[Floats]]
"""From sources and the candidates of each, to a score for each candidate, in percent."""


def qe_utility(qe_model: str = DEFAULT_QE) -> Utility:
    """Make a function that gives each candidate's estimated quality. A repeat is scored once."""
    metric = Comet(qe_model, kind="qe")
    metric.load()

    def utility(sources: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[Floats]:
        groups = [
            [Segment(source.strip(), text.strip()) for text in texts]
            for source, texts in zip(sources, candidates, strict=True)
        ]
        known = metric.compute(list(dict.fromkeys(x for group in groups for x in group)))
        return [100 * np.array([known[segment].score for segment in group]) for group in groups]

    return utility


def faults_last(
    langs: Langs,
    sources: Sequence[str],
    candidates: Sequence[Sequence[str]],
    scores: Sequence[Floats],
) -> list[Floats]:
    """`scores`, with empty, copied, looping and wrong-language candidates moved below the rest.

    Quality estimation can rate these highly. Among themselves they keep their order.
    """
    finder = FaultFinder(langs, DEGENERATE)
    return [
        own - (np.ptp(own) + 1) * np.array([bool(finder.fault(source, text)) for text in texts])
        for source, texts, own in zip(sources, candidates, scores, strict=True)
    ]


def mbr_comet(comet_model: str) -> Comet:
    """The metric for MBR, not yet loaded. It must embed each text once, to be fast enough."""
    folder = CometFolder(comet_model)
    if folder.kind != REGRESSION or not folder.runs_natively:
        raise LlmmtError(
            f"{comet_model} is not a regression model on XLM-RoBERTa that reads a reference, "
            f"which MBR needs. Name one, such as {DEFAULT_COMET}."
        )
    return Comet(comet_model)


def mbr_utility(name: Literal["comet", "chrf"], comet_model: str = DEFAULT_COMET) -> Utility:
    """Make a function that gives each candidate's mean score, with the others as references.

    A text drawn twice is scored once and counts twice.
    """
    model = cast("CometModel", mbr_comet(comet_model).model) if name == "comet" else None

    def utility(sources: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[Floats]:
        groups = [list(dict.fromkeys(texts)) for texts in candidates]
        if model and groups:
            tables = [100 * table for table in model.mutual_scores(sources, groups)]
        else:
            tables = list(map(mutual_chrf, groups))
        return list(map(_mean_against_others, tables, candidates))

    return utility


def _mean_against_others(table: Floats, candidates: Sequence[str]) -> Floats:
    draws = Counter(candidates)  # in order of first appearance, as the table is
    means = (table @ np.array(list(draws.values())) - table.diagonal()) / max(
        len(candidates) - 1, 1
    )
    rows = {text: row for row, text in enumerate(draws)}
    return means[[rows[text] for text in candidates]]
