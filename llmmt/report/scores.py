"""Formatting scores as a table for the terminal."""

from collections.abc import Sequence

from llmmt.metrics.optimised import Means, Optimised
from llmmt.metrics.scores import EXTRA_LINES, FAULTS, Score
from llmmt.report.layout import aligned, with_stacked_titles

METRIC_TITLES = {"comet": "COMET", "qe": "QE", "bleu": "BLEU", "chrf": "chrF"}
METRIC_TITLES |= {"chrf++": "chrF++", "ter": "TER"}
FAULT_TITLES = {fault: fault.replace("_", " ") for fault in (*FAULTS, EXTRA_LINES)}
FAULT_TITLES["lost_placeholders"] = "lost tags"
OPTIMISED = "†"
MEANS: dict[Means, str] = {
    "reward": "as a reward",
    "selection": "to choose its checkpoint",
    "mbr": "in MBR decoding",
    "rerank": "to rerank its outputs",
}
_MARKS = {"better": "▲", "worse": "▼", "tie": "="}


def optimised_note(system: str, metric: str, records: Sequence[Optimised]) -> str:
    """What the mark beside a system or its score means."""
    means = " and ".join(dict.fromkeys(MEANS[record.by] for record in records))
    return f"{OPTIMISED} {system} used {METRIC_TITLES[metric]} {means}, so that metric flatters it."


def score_table(scores: Sequence[Score]) -> str:
    """Systems by metrics, then the output checks, any warnings, and the signatures."""
    by_system: dict[str, list[Score]] = {}
    for score in scores:
        by_system.setdefault(score.system, []).append(score)
    first = next(iter(by_system.values()))
    results = [["system", *(METRIC_TITLES[score.metric] for score in first)]]
    results += [[system, *map(_cell, row)] for system, row in by_system.items()]
    faults = [["system", *(FAULT_TITLES[name] for name in FAULTS), "length ratio"]]
    for system, (score, *_) in by_system.items():
        counts = (getattr(score.checks, name) for name in FAULTS)
        cells = ("-" if count is None else f"{count:,}" for count in counts)
        ratio = score.checks.length_ratio
        faults.append([system, *cells, "-" if ratio is None else f"{ratio:.2f}"])
    warnings = [f"warning: {name}: {x}" for name, row in by_system.items() for x in _warnings(row)]
    notes = [optimised_note(x.system, x.metric, x.optimised_on) for x in scores if x.optimised_on]
    parts = [
        "\n".join([aligned(results, to_the_right=False), _legend(scores), *notes]),
        aligned(with_stacked_titles(faults)),
        "\n".join(warnings),
        "\n".join(score.signature for score in first),
    ]
    return "\n\n".join(filter(None, parts))


def _cell(score: Score) -> str:
    low, high = score.interval
    text = f"{score.score:5.2f} ±{(high - low) / 2:.2f}"
    if score.optimised_on:
        text += f" {OPTIMISED}"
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
    cut = [
        f"{METRIC_TITLES[score.metric]} read only the start of {score.truncated:,} segments"
        for score in row
        if score.truncated
    ]
    return row[0].checks.warnings + cut
