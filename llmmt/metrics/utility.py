"""Utilities for minimum Bayes risk decoding: how well each candidate agrees with the others."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from llmmt.metrics.comet.folder import DEFAULT_COMET
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.lexical import mutual_chrf
from llmmt.metrics.ngrams import Floats

Utility = Callable[[Sequence[str], Sequence[Sequence[str]]], list[Floats]]


def mbr_utility(name: Literal["comet", "chrf"], comet_model: str = DEFAULT_COMET) -> Utility:
    """Make a function that gives each candidate's mean score, with the others as references.

    It takes sources and the candidates of each. A text drawn twice is scored once and counts twice.
    """
    model = Comet(comet_model, scorer="llmmt").model if name == "comet" else None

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
