"""Scoring the translations of a dev sample during training."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.metrics.scorer import Scorer
from llmmt.train.task import DevScores

_SHOWN_SAMPLES = 3


class Translated(NamedTuple):
    langs: Langs
    source: str
    reference: str | None
    output: str


def dev_scores(scorer: Scorer | None, translated: Sequence[Translated]) -> DevScores:
    """Each metric's mean over the directions, and a few translations of each."""
    scores: dict[str, list[float]] = {}
    shown = []
    for langs in dict.fromkeys(line.langs for line in translated):
        lines = [line for line in translated if line.langs == langs]
        _, sources, references, outputs = zip(*lines, strict=True)
        if scorer:
            given = None if None in references else references
            for score in scorer.compare(langs, sources, given, {"dev": outputs}).scores:
                scores.setdefault(score.metric, []).append(score.score)
        shown += [f"{line.source}\n  -> {line.output}" for line in lines[:_SHOWN_SAMPLES]]
    return DevScores({metric: fmean(values) for metric, values in scores.items()}, "\n".join(shown))
