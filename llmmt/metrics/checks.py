"""Faults that a mean score hides, and that COMET does not reliably punish."""

from collections.abc import Sequence

from llmmt.corpus.identify import LanguageCheck
from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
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
    langs: Langs,
    sources: Sequence[str],
    references: Sequence[str],
    systems: Sequence[Sequence[str]],
) -> list[OutputChecks]:
    language = LanguageCheck(langs.target)
    plain_sources = list(map(comparable, sources))
    checks = []
    for outputs in systems:
        counts = dict.fromkeys(_FAULTS, 0)
        for row in zip(sources, plain_sources, references, outputs, strict=True):
            if fault := _fault(*row, language):
                counts[fault] += 1
        ratio = _length("".join(outputs)) / _length("".join(references))
        warnings = _warnings(counts, len(outputs), ratio)
        checks.append(
            OutputChecks(lines=len(outputs), length_ratio=ratio, warnings=warnings, **counts)
        )
    return checks


def _fault(
    source: str, plain_source: str, reference: str, output: str, language: LanguageCheck
) -> str | None:
    """The first fault that the line has and its reference does not: a name is rightly copied."""
    if not output.strip():
        return "empty" if reference.strip() else None
    if comparable(output) == plain_source != comparable(reference):
        return "copied"
    if _loops(output, source, reference):
        return "looping"
    if language.is_foreign(output) and not language.is_foreign(reference):
        return "wrong_language"
    short = len(output) < _CUT_OFF_RATIO * len(reference)
    return "cut_off" if short and _ends(reference) and not _ends(output) else None


def _loops(output: str, source: str, reference: str) -> bool:
    if len(output) < _SHORTEST_LOOP or (share := _repeated_share(output)) < _LOOP_SHARE:
        return False
    return share - _LOOP_MARGIN > max(_repeated_share(source), _repeated_share(reference))


def _repeated_share(text: str) -> float:
    """The share of a text's runs of five characters that it has had before."""
    runs = [text[start : start + 5] for start in range(len(text) - 4)]
    return 1 - len(set(runs)) / len(runs) if runs else 0


def _ends(text: str) -> bool:
    return text.rstrip(_CLOSERS).endswith(_ENDINGS)


def _length(text: str) -> int:
    return len("".join(text.split()))


def _warnings(counts: dict[str, int], lines: int, ratio: float) -> list[str]:
    found = [
        f"{count:,} of {lines:,} lines {_FAULTS[fault]}"
        for fault, count in counts.items()
        if count > _WARNING_SHARE * lines
    ]
    if not _USUAL_RATIOS[0] <= ratio <= _USUAL_RATIOS[1]:
        found.append(f"the output is {ratio:.2f} times as long as the reference")
    return found
