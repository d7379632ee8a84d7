"""Output checks: counts of the faults that a mean score hides and COMET can miss."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

from llmmt.corpus.cleaning import length_measure
from llmmt.corpus.identify import LanguageCheck
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.metrics.base import Lines
from llmmt.metrics.numerals import NumberCheck
from llmmt.metrics.placeholders import loses_placeholders
from llmmt.metrics.relatedness import is_unrelated
from llmmt.metrics.scores import FAULTS, NEED_SOURCE, Fault, FaultyLines, OutputChecks

_SHORTEST_LOOP = _SHORTEST_ECHO = 20
_LOOP_SHARE, _LOOP_MARGIN = 0.5, 0.25
_CUT_OFF_RATIO = 0.6
_ENDINGS = tuple(".!?…。．！？؟।")
_CLOSERS = "\"'”’“»«)]）」』 "
_WORD = re.compile(r"[^\W\d_]+")
_ADDRESS = re.compile(r"(?:https?://|www\.|[\w.+-]*@)[!-~]+", re.ASCII)
_NAME_WORDS = 3
_OF_DETAIL = ("changed_numbers", "lost_placeholders")
_MARKS = re.compile(r"[\W_]+")
_LETTER = re.compile(r"[^\W_]")  # or a digit
_Test = Callable[[str, str, Sequence[str]], bool]


def _letters(text: str) -> str:
    return _MARKS.sub("", comparable(text))


_source_letters = lru_cache(maxsize=1)(_letters)  # a source's outputs are checked in a row


class FaultFinder:
    """Checks one output at a time. A fault that a reference shares is none."""

    def __init__(self, langs: Langs, faults: Collection[Fault] = FAULTS) -> None:
        self._language = LanguageCheck(langs.target, langs.source)
        self._source_length, self._target_length = map(length_measure, langs)
        tests: dict[Fault, _Test] = {
            "empty": self._is_empty,
            "copied": self._is_copied,
            "looping": self._is_looping,
            "wrong_language": self._is_foreign,
            "cut_off": self._is_cut_off,
            "changed_numbers": NumberCheck(langs).is_changed,
            "lost_placeholders": loses_placeholders,
        }
        self._tests = [(fault, test) for fault, test in tests.items() if fault in faults]

    def fault(self, source: str, output: str, references: Sequence[str] = ()) -> Fault | None:
        """The output's first fault, if it has any."""
        return next(self.faults(source, output, references), None)

    def faults(self, source: str, output: str, references: Sequence[str] = ()) -> Iterator[Fault]:
        """The first fault that spoils the whole output or, with none, each fault of a detail."""
        for fault, test in self._tests:
            if test(source, output, references):
                yield fault
                if fault not in _OF_DETAIL:
                    return

    def _is_empty(self, source: str, output: str, references: Sequence[str]) -> bool:
        wanted = [text for text in references or [source] if text.strip()]
        if not wanted or _LETTER.search(output):
            return False
        return not output.strip() or all(map(_LETTER.search, wanted))

    def _is_copied(self, source: str, output: str, references: Sequence[str]) -> bool:
        plain = _source_letters(source)

        def copies(text: str) -> bool:
            """A long source counts even with more around it, or a reward could be cheated."""
            own = _letters(text)
            return plain in own if len(plain) >= _SHORTEST_ECHO else plain == own

        if not plain or not copies(output):
            return False
        return not any(map(copies, references)) if references else not _is_name(source)

    def _is_looping(self, source: str, output: str, references: Sequence[str]) -> bool:
        return _loops(output, [source, *references])

    def _is_foreign(self, source: str, output: str, references: Sequence[str]) -> bool:
        if not self._language.is_foreign(output):
            return False
        if references:
            return not any(map(self._language.is_foreign, references))
        return _letters(output) != _source_letters(source) or not _is_name(source)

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
    by_system: list[FaultyLines] = [{fault: [] for fault in FAULTS} for _ in systems]
    for place, row in enumerate(zip(*systems, strict=True)):
        source, wanted = sources[place] if sources else "", [lines[place] for lines in references]
        known = {output: list(finder.faults(source, output, wanted)) for output in set(row)}
        for faults, output in zip(by_system, row, strict=True):
            for fault in known[output]:
                faults[fault].append(place)
    reference_length = fmean(map(_length, references)) if references else None
    found = []
    for faults, outputs in zip(by_system, systems, strict=True):
        counts: dict[str, Any] = {fault: len(places) for fault, places in faults.items()}
        if not sources:
            counts |= dict.fromkeys(NEED_SOURCE)
        checks = OutputChecks(
            lines=len(outputs),
            length_ratio=reference_length and _length(outputs) / reference_length,
            unrelated=bool(references) and is_unrelated(references[0], outputs),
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
    if len(output) < _SHORTEST_LOOP:
        return False
    # Nearly every text has enough distinct 5-grams in its first part to rule a loop out.
    if _distinct_runs(output[: int(0.6 * len(output)) + 4]) > (1 - _LOOP_SHARE) * (len(output) - 4):
        return False
    share = _repeated_share(output)
    return share >= _LOOP_SHARE and share - _LOOP_MARGIN > max(map(_repeated_share, others))


def _repeated_share(text: str) -> float:
    """The share of a text's character 5-grams that occurred earlier in it."""
    return 1 - _distinct_runs(text) / (len(text) - 4) if len(text) > 4 else 0


def _distinct_runs(text: str) -> int:
    return len({text[start : start + 5] for start in range(len(text) - 4)})


def _ends(text: str) -> bool:
    return text.rstrip(_CLOSERS).endswith(_ENDINGS)


def _length(lines: Lines) -> int:
    return sum(len("".join(line.split())) for line in lines)
