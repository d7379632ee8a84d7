"""Output checks: counts of the faults that a mean score hides and COMET can miss."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from llmmt.corpus.cleaning import length_measure
from llmmt.corpus.identify import LanguageCheck
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.metrics.base import Lines
from llmmt.metrics.relatedness import is_unrelated
from llmmt.metrics.scores import FAULTS, Fault, FaultyLines, OutputChecks

_SHORTEST_LOOP = 20
_LOOP_SHARE, _LOOP_MARGIN = 0.5, 0.25
_CUT_OFF_RATIO = 0.6
_ENDINGS = tuple(".!?…。．！？؟।")
_CLOSERS = "\"'”’“»«)]）」』 "
_WORD = re.compile(r"[^\W\d_]+")
_ADDRESS = re.compile(r"(?:https?://|www\.|[\w.+-]*@)[!-~]+", re.ASCII)
_NAME_WORDS = 3


class FaultFinder:
    """Checks one output at a time. A fault that a reference shares is none."""

    def __init__(self, langs: Langs, faults: Collection[Fault] = FAULTS) -> None:
        self._wanted = faults
        self._language = LanguageCheck(langs.target, langs.source)
        self._source_length, self._target_length = map(length_measure, langs)

    def fault(self, source: str, output: str, references: Sequence[str] = ()) -> Fault | None:
        """The output's first fault, if it has any."""
        return next(self.faults(source, output, references), None)

    def faults(self, source: str, output: str, references: Sequence[str] = ()) -> Iterator[Fault]:
        tests: dict[Fault, Callable[[str, str, Sequence[str]], bool]] = {
            "empty": self._is_empty,
            "copied": self._is_copied,
            "looping": self._is_looping,
            "wrong_language": self._is_foreign,
            "cut_off": self._is_cut_off,
        }
        for fault, test in tests.items():
            if fault in self._wanted and test(source, output, references):
                yield fault
                return

    def _is_empty(self, source: str, output: str, references: Sequence[str]) -> bool:
        return not output.strip() and any(map(str.strip, references or [source]))

    def _is_copied(self, source: str, output: str, references: Sequence[str]) -> bool:
        if not output.strip() or comparable(output) != (plain := comparable(source)):
            return False
        return plain not in map(comparable, references) if references else not _is_name(source)

    def _is_looping(self, source: str, output: str, references: Sequence[str]) -> bool:
        return _loops(output, [source, *references])

    def _is_foreign(self, source: str, output: str, references: Sequence[str]) -> bool:
        if not self._language.is_foreign(output):
            return False
        if references:
            return not any(map(self._language.is_foreign, references))
        return not _is_name(source)

    def _is_cut_off(self, source: str, output: str, references: Sequence[str]) -> bool:
        if references:
            model = min(filter(None, references), key=len, default="")
            length, expected = len(output), len(model)
        else:
            model = source
            length, expected = self._target_length(output), self._source_length(source)
        return 0 < length < _CUT_OFF_RATIO * expected and _ends(model) and not _ends(output)


class Checked(NamedTuple):
    checks: OutputChecks
    faults: FaultyLines


def check_outputs(
    langs: Langs, sources: Lines | None, references: Sequence[Lines], systems: Sequence[Lines]
) -> list[Checked]:
    finder = FaultFinder(langs)
    known_sources = sources or [""] * len(references[0])
    reference_length = fmean(map(_length, references))
    found = []
    for outputs in systems:
        faults: FaultyLines = {fault: [] for fault in FAULTS}
        rows = zip(known_sources, outputs, *references, strict=True)
        for place, (source, output, *own_references) in enumerate(rows):
            for fault in finder.faults(source, output, own_references):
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


def _is_name(source: str) -> bool:
    """Whether a translation may well be a copy: a short name, a number or an address."""
    words = _WORD.findall(_ADDRESS.sub("", source))
    is_short = len(words) <= _NAME_WORDS and not _ends(source)
    return not words or (is_short and all(word[0].isupper() for word in words))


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
