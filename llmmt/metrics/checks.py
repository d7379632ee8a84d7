"""Output checks: counts of the faults that a mean score hides and COMET can miss."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from llmmt.corpus.identify import LanguageCheck
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.metrics.base import Lines
from llmmt.metrics.relatedness import is_unrelated
from llmmt.metrics.scores import FAULTS, FaultyLines, OutputChecks

_SHORTEST_LOOP = 20
_LOOP_SHARE, _LOOP_MARGIN = 0.5, 0.25
_CUT_OFF_RATIO = 0.6
_ENDINGS = tuple(".!?…。．！？؟।")
_CLOSERS = "\"'”’“»«)]）」』 "


class Checked(NamedTuple):
    checks: OutputChecks
    faults: FaultyLines


def check_outputs(
    langs: Langs, sources: Lines | None, references: Sequence[Lines], systems: Sequence[Lines]
) -> list[Checked]:
    language = LanguageCheck(langs.target)
    known_sources = sources or [""] * len(references[0])
    plain_sources = list(map(comparable, known_sources))
    reference_length = fmean(map(_length, references))
    found = []
    for outputs in systems:
        faults: FaultyLines = {fault: [] for fault in FAULTS}
        rows = zip(
            known_sources, plain_sources, zip(*references, strict=True), outputs, strict=True
        )
        for place, row in enumerate(rows):
            if fault := _fault(*row, language):
                faults[fault].append(place)
        counts: dict[str, Any] = {fault: len(places) for fault, places in faults.items()}
        if not sources:
            counts["copied"] = None
        checks = OutputChecks(
            lines=len(outputs),
            length_ratio=_length(outputs) / reference_length,
            unrelated=is_unrelated(references[0], outputs),
            **counts,
        )
        found.append(Checked(checks, faults))
    return found


def _fault(
    source: str, plain_source: str, references: Sequence[str], output: str, language: LanguageCheck
) -> str | None:
    """The line's first fault that no reference shares. A name, say, is rightly copied."""
    if not output.strip():
        return "empty" if any(map(str.strip, references)) else None
    if comparable(output) == plain_source and plain_source not in map(comparable, references):
        return "copied"
    if _loops(output, [source, *references]):
        return "looping"
    if language.is_foreign(output) and not any(map(language.is_foreign, references)):
        return "wrong_language"
    shortest = min(filter(None, references), key=len, default="")
    short = len(output) < _CUT_OFF_RATIO * len(shortest)
    return "cut_off" if short and _ends(shortest) and not _ends(output) else None


def _loops(output: str, others: Sequence[str]) -> bool:
    if len(output) < _SHORTEST_LOOP or (share := _repeated_share(output)) < _LOOP_SHARE:
        return False
    return share - _LOOP_MARGIN > max(map(_repeated_share, others))


def _repeated_share(text: str) -> float:
    """The share of a text's character 5-grams that occurred earlier in it."""
    runs = [text[start : start + 5] for start in range(len(text) - 4)]
    return 1 - len(set(runs)) / len(runs) if runs else 0


def _ends(text: str) -> bool:
    return text.rstrip(_CLOSERS).endswith(_ENDINGS)


def _length(lines: Lines) -> int:
    return sum(len("".join(line.split())) for line in lines)
