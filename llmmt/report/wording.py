"""What every form of the report says alike."""

from collections.abc import Iterator

from llmmt.metrics.scores import FAULTS, LOWER_IS_BETTER, Score
from llmmt.report.evaluation import Evaluation, Result, Table
from llmmt.report.scores import METRIC_TITLES

ABSENT = "-"
FIGURE_TITLES = ["95% interval", "difference", "p", "Holm p"]
_MARKS = {
    ("better", True): "▲",
    ("better", False): "△",
    ("worse", True): "▼",
    ("worse", False): "▽",
}


def title(table: Table) -> str:
    hint = " (lower is better)" if table.metric in LOWER_IS_BETTER else ""
    return f"{table.langs} {METRIC_TITLES[table.metric]}{hint}"


def mark(result: Result) -> str:
    return _MARKS.get((result.verdict or "", result.holm_verdict == result.verdict), "")


def number(result: Result) -> str:
    return f"{result.score:.2f}" + ("" if result.spread is None else f" ±{result.spread:.2f}")


def p_text(p_value: float | None) -> str:
    return "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def figures(result: Result) -> list[str]:
    """The interval, the difference, p and Holm's p."""
    difference = "" if result.difference is None else f"{result.difference:+.2f}"
    interval = "{:.2f} to {:.2f}".format(*result.interval)
    return [interval, difference, p_text(result.p_value), p_text(result.holm_p_value)]


def figure_rows(table: Table) -> list[list[str]]:
    """A header, then a row for each result."""
    rows = [["set", "system", "score", *FIGURE_TITLES]]
    for column in table.columns:
        for system in table.systems:
            if result := table.results.get((system, column.test_set)):
                score = f"{number(result)} {mark(result)}".strip()
                rows.append([column.test_set, system, score, *figures(result)])
    return rows


def legend(evaluation: Evaluation) -> list[str]:
    lines = []
    if evaluation.baseline:
        lines += [
            f"Against {evaluation.baseline}: △ better and ▽ worse, at p < {evaluation.alpha:g}.",
            "▲ and ▼ also pass Holm's correction, over all systems and sets of a direction.",
        ]
    if evaluation.has_runs:
        lines.append("Over runs, a score is the mean ± the standard deviation.")
    if evaluation.has_runs and evaluation.baseline:
        lines.append(
            "A system wins or loses only if each of its runs does: its p is the largest of theirs."
        )
    return lines


def signatures(evaluation: Evaluation) -> list[str]:
    """A signature that is not the same in every direction names its own."""
    directions: dict[str, dict[str, None]] = {}
    for result in evaluation.results:
        directions.setdefault(result.signature, {})[result.langs] = None
    return [
        signature
        if len(langs) == len(evaluation.directions)
        else f"{', '.join(langs)}: {signature}"
        for signature, langs in directions.items()
    ]


def check_rows(evaluation: Evaluation) -> list[list[str]]:
    """A header, then each system's faults in each direction, summed over its sets and runs."""
    faults = [fault.replace("_", " ") for fault in FAULTS]
    rows = [["system", "direction", "lines", *faults, "extra lines", "length ratio"]]
    for langs in evaluation.directions:
        for system in evaluation.systems:
            checks = [
                run.checks
                for result, run in _runs(evaluation, evaluation.metrics[0])
                if (result.system, result.langs) == (system, langs)
            ]
            if lines := sum(x.lines for x in checks):
                counts = [sum(getattr(x, fault) for x in checks) for fault in FAULTS]
                ratio = sum(x.length_ratio * x.lines for x in checks) / lines
                extra = [x.extra_lines for x in checks]  # unknown for outputs made elsewhere
                cells = [f"{n:,}" for n in [lines, *counts]]
                cells.append(ABSENT if None in extra else f"{sum(filter(None, extra)):,}")
                rows.append([system, langs, *cells, f"{ratio:.2f}"])
    return rows


def warnings(evaluation: Evaluation) -> list[str]:
    found = [
        f"{run.system} on {result.test_set} {result.langs}: {'; '.join(run.checks.warnings)}"
        for result, run in _runs(evaluation, evaluation.metrics[0])
        if run.checks.warnings
    ]
    if truncated := sum(run.truncated or 0 for _, run in _runs(evaluation, "comet")):
        found.append(f"COMET read only the start of {truncated:,} segments, over all systems")
    return evaluation.notes + found


def remarks(evaluation: Evaluation) -> dict[str, list[str]]:
    """The lists that follow the tables, by heading. Empty ones are left out."""
    lists = {
        "Missing": list(map(str, evaluation.missing)),
        "Warnings": warnings(evaluation),
        "Overlap": list(map(str, evaluation.history.overlaps)),
        "Signatures": signatures(evaluation),
    }
    return {heading: lines for heading, lines in lists.items() if lines}


def _runs(evaluation: Evaluation, metric: str) -> Iterator[tuple[Result, Score]]:
    for result in evaluation.results:
        if result.metric == metric:
            yield from ((result, run) for run in result.distinct_runs)
