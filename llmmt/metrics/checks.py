"""Output checks: counts of the faults that a mean score hides and COMET can miss."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from llmmt.corpus.identify import LanguageCheck
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.metrics.base import Lines
from llmmt.metrics.scores import OutputChecks

_FAULTS = {
    "empty": "are empty",
    "copied": "repeat the source",
    "wrong_language": "are in the wrong language",
    "looping": "repeat themselves",
    "cut_off": "stop early",
}
_WARNING_SHARE = 0.02
_USUAL_RATIOS = 0.7, 1.4
_SHORTEST_LOOP = 20
_LOOP_SHARE, _LOOP_MARGIN = 0.5, 0.25
_CUT_OFF_RATIO = 0.6
_ENDINGS = tuple(".!?…。．！？؟।")
_CLOSERS = "\"'”’“»«)]）」』 "


def check_outputs(
    langs: Langs, sources: Lines | None, references: Sequence[Lines], systems: Sequence[Lines]
) -> list[OutputChecks]:
    language = LanguageCheck(langs.target)
    known_sources = sources or [""] * len(references[0])
    plain_sources = list(map(comparable, known_sources))
    reference_length = fmean(map(_length, references))
    checks = []
    for outputs in systems:
        counts = dict.fromkeys(_FAULTS, 0)
        rows = zip(
            known_sources, plain_sources, zip(*references, strict=True), outputs, strict=True
        )
        for row in rows:
            if fault := _fault(*row, language):
                counts[fault] += 1
        ratio = _length(outputs) / reference_length
        warnings = _warnings(counts, len(outputs), ratio)
        known: dict[str, Any] = {**counts, "copied": counts["copied"] if sources else None}
        checks.append(
            OutputChecks(lines=len(outputs), length_ratio=ratio, warnings=warnings, **known)
        )
    return checks


def with_extra_lines(checks: OutputChecks, count: int) -> OutputChecks:
    """Add the decoder's count of outputs with a line break, which their text no longer shows."""
    warning = f"{count:,} of {checks.lines:,} lines went on after a line break"
    warnings = checks.warnings + [warning] * (count > _WARNING_SHARE * checks.lines)
    return checks.model_copy(update={"extra_lines": count, "warnings": warnings})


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


def _warnings(counts: dict[str, int], lines: int, ratio: float) -> list[str]:
    found = [
        f"{count:,} of {lines:,} lines {_FAULTS[fault]}"
        for fault, count in counts.items()
        if count > _WARNING_SHARE * lines
    ]
    if not _USUAL_RATIOS[0] <= ratio <= _USUAL_RATIOS[1]:
        found.append(f"the output is {ratio:.2f} times as long as the reference")
    return found
