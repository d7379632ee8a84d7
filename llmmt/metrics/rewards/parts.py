"""The built-in rewards: COMET, quality estimation, chrF and BLEU, each as its score over 100."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.lexical import Bleu, Chrf, bleu_tokenizer
from llmmt.metrics.ngrams import Floats

LEXICAL = ("chrf", "chrf++", "bleu")


class Group(NamedTuple):
    """One source, and the outputs that are compared with each other."""

    langs: Langs
    source: str
    reference: str | None
    outputs: Sequence[str]


Part = Callable[[Langs, Sequence[Segment]], Floats]
"""One term of a reward. It is given distinct segments of one direction."""


def neural_part(metric: Comet) -> Part:
    """The encoder reads each distinct text once, so a group shares its source and reference."""
    metric.load()

    def part(langs: Langs, segments: Sequence[Segment]) -> Floats:
        if metric.kind == "qe":
            segments = [segment._replace(reference=None) for segment in segments]
        known = metric.compute(segments)
        return np.array([known[segment].score for segment in segments])

    return part


def lexical_part(name: str) -> Part:
    @cache
    def metric(language: str) -> Bleu | Chrf:
        return Bleu(bleu_tokenizer(language)) if name == "bleu" else Chrf(name.count("+"))

    def part(langs: Langs, segments: Sequence[Segment]) -> Floats:
        outputs = [segment.hypothesis for segment in segments]
        references = [segment.reference or "" for segment in segments]
        return metric(langs.target).sentence_scores(outputs, references) / 100

    return part
