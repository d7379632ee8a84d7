"""Formatting scores as a table for the terminal."""

from collections.abc import Sequence

from llmmt.metrics.scores import FAULTS, Score
from llmmt.report.layout import aligned

METRIC_TITLES = {"comet": "COMET", "bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}
_MARKS = {"better": "▲", "worse": "▼", "tie": "="}


def score_table(scores: Sequence[Score]) -> str:
    """Systems by metrics, then the output checks, any warnings, and the signatures."""
    by_system: dict[str, list[Score]] = {}
    for score in scores:
        by_system.setdefault(score.system, []).append(score)
    first = next(iter(by_system.values()))
    results = [["system", *(METRIC_TITLES[score.metric] for score in first)]]
    results += [[system, *map(_cell, row)] for system, row in by_system.items()]
    faults = [["system", *(name.replace("_", " ") for name in FAULTS), "length ratio"]]
    for system, (score, *_) in by_system.items():
        counts = (getattr(score.checks, name) for name in FAULTS)
        cells = ("-" if count is None else f"{count:,}" for count in counts)
        faults.append([system, *cells, f"{score.checks.length_ratio:.2f}"])
    warnings = [f"warning: {name}: {x}" for name, row in by_system.items() for x in _warnings(row)]
    parts = [
        f"{aligned(results, to_the_right=False)}\n{_legend(scores)}",
        aligned(faults),
        "\n".join(warnings),
        "\n".join(score.signature for score in first),
    ]
    return "\n\n".join(filter(None, parts))


def _cell(score: Score) -> str:
    low, high = score.interval
    text = f"{score.score:5.2f} ±{(high - low) / 2:.2f}"
    if score.verdict:
        text += f" {_MARKS[score.verdict]} p={score.p_value:.3f} ({score.holm_p_value:.3f})"
    return text


def _legend(scores: Sequence[Score]) -> str:
    legend = "± half the 95% interval."
    if any(score.metric == "ter" for score in scores):
        legend += " Lower TER is better."
    if baseline := next((score.baseline for score in scores if score.baseline), None):
        legend += f" Against {baseline}: ▲ better, ▼ worse, = tie; Holm's p in brackets."
    return legend


def _warnings(row: Sequence[Score]) -> list[str]:
    cut = [f"COMET read only the start of {s.truncated:,} segments" for s in row if s.truncated]
    return row[0].checks.warnings + cut
