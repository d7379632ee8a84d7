"""The titles, rows and warnings that all forms of the report share."""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from llmmt.metrics.scores import (
    LOWER_IS_BETTER,
    TRUNCATED,
    OutputChecks,
    Score,
)
from llmmt.report.evaluation import Evaluation, Result, Table
from llmmt.report.scores import FAULT_TITLES, METRIC_TITLES, OPTIMISED, optimised_note

ABSENT = "-"
FIGURE_TITLES = ["95% interval", "difference", "p", "Holm p"]
LINE_LABELS = FAULT_TITLES | {TRUNCATED: "too long for COMET"}
CHECK_TITLES = ["system", "direction", "lines", *FAULT_TITLES.values(), "length ratio"]
CURVE_TITLE = "by pretraining tokens"
_MARKS = {
    ("better", True): "▲",
    ("better", False): "△",
    ("worse", True): "▼",
    ("worse", False): "▽",
}


def title(table: Table) -> str:
    return f"{table.langs} {metric_title(table.metric)}"


def axis_title(table: Table, test_set: str) -> str:
    return f"{metric_title(table.metric)} on {test_set} {table.langs}"


def metric_title(metric: str) -> str:
    return METRIC_TITLES[metric] + (" (lower is better)" if metric in LOWER_IS_BETTER else "")


def label(table: Table, system: str) -> str:
    """A system's name, marked if it was optimised on the table's metric."""
    return f"{system} {OPTIMISED}" if system in table.optimised else system


def optimised_notes(table: Table) -> list[str]:
    """What those marks mean, and what stands beside the scores."""
    notes = [optimised_note(x, table.metric, records) for x, records in table.optimised.items()]
    if table.second:
        return [*notes, f"{metric_title(table.second.metric)} is shown beside it as a check."]
    return [*notes, "No other metric was scored that could check it."] if notes else []


def score_titles(table: Table) -> list[str]:
    """The heading of each of the table's `score_columns`."""
    return [
        test_set if own is table else f"{test_set} {METRIC_TITLES[own.metric]}"
        for own, test_set in table.score_columns
    ]


def score_row(table: Table, system: str) -> list[Result | None]:
    return [own.results.get((system, test_set)) for own, test_set in table.score_columns]


def mark(result: Result) -> str:
    return _MARKS.get((result.verdict or "", result.holm_verdict == result.verdict), "")


def number(result: Result) -> str:
    return f"{result.score:.2f}" + ("" if result.spread is None else f" ±{result.spread:.2f}")


def marked_number(result: Result | None) -> str:
    return f"{number(result)} {mark(result)}".strip() if result else ABSENT


def p_text(p_value: float | None) -> str:
    return "" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def figures(result: Result) -> list[str]:
    """The interval, the difference, p and Holm's p."""
    difference = "" if result.difference is None else f"{result.difference:+.2f}"
    interval = "{:.2f} to {:.2f}".format(*result.interval)
    return [interval, difference, p_text(result.p_value), p_text(result.holm_p_value)]


def tooltip(result: Result) -> str:
    named = zip(FIGURE_TITLES, figures(result), strict=True)
    return "\n".join([f"{result.system} {number(result)}", *(f"{k} {x}" for k, x in named if x)])


def figure_rows(table: Table) -> list[list[str]]:
    """A header, then a row for each result."""
    second = [METRIC_TITLES[table.second.metric]] if table.second else []
    rows = [["set", "system", "score", *FIGURE_TITLES, *second]]
    for column in table.columns:
        for system in table.systems:
            if result := table.results.get(cell := (system, column.test_set)):
                names = column.test_set, label(table, system)
                beside = [marked_number(table.second.results.get(cell))] if table.second else []
                rows.append([*names, marked_number(result), *figures(result), *beside])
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
    """Each metric's signature, with its directions if it does not hold for all of them."""
    directions: dict[str, dict[str, None]] = {}
    for result in evaluation.results:
        directions.setdefault(result.signature, {})[result.langs] = None
    return [
        signature
        if len(langs) == len(evaluation.directions)
        else f"{', '.join(langs)}: {signature}"
        for signature, langs in directions.items()
    ]


def curve_rows(
    evaluation: Evaluation, table: Table, cell: Callable[[Result | None], str] = marked_number
) -> list[list[str]]:
    """A header, then a row for each point of a quality curve. Empty if the table has none."""
    names = score_titles(table)
    rows = []
    for curve, system, tokens in evaluation.curve_points:
        results = score_row(table, system)
        if any(results):
            rows.append([label(table, system), curve, f"{tokens:,}", *map(cell, results)])
    return [["system", "curve", "pretraining tokens", *names], *rows] if rows else []


class CheckRow(NamedTuple):
    """The output checks of a system or a run, summed over the sets of a direction."""

    name: str
    langs: str
    lines: int
    counts: dict[str, int | None]
    """By fault. Extra lines are None for outputs made elsewhere."""
    length_ratio: str


def summed_checks(evaluation: Evaluation, by_run: bool = False) -> Iterator[CheckRow]:
    groups: dict[tuple[str, str], list[OutputChecks]] = {}
    directions, systems = evaluation.directions, evaluation.systems
    runs = list(_runs(evaluation, evaluation.metrics[0]))
    runs.sort(key=lambda x: (directions.index(x[0].langs), systems.index(x[0].system)))
    for result, run in runs:
        name = run.system if by_run else result.system
        groups.setdefault((name, result.langs), []).append(run.checks)
    for (name, langs), checks in groups.items():
        lines = sum(x.lines for x in checks)
        found = {fault: [getattr(x, fault) for x in checks] for fault in FAULT_TITLES}
        counts = {fault: None if None in each else sum(each) for fault, each in found.items()}
        known = [(x.length_ratio, x.lines) for x in checks if x.length_ratio is not None]
        ratio = f"{fmean(*zip(*known, strict=True)):.2f}" if known else ABSENT
        yield CheckRow(name, langs, lines, counts, ratio)


def check_rows(evaluation: Evaluation) -> list[list[str]]:
    """A header, then each system's faults in each direction, summed over its sets and runs."""
    rows = [CHECK_TITLES]
    for x in summed_checks(evaluation):
        counts = [ABSENT if n is None else f"{n:,}" for n in [x.lines, *x.counts.values()]]
        rows.append([x.name, x.langs, *counts, x.length_ratio])
    return rows


def warned_runs(evaluation: Evaluation) -> list[tuple[Result, Score]]:
    """Each run whose outputs for a set have a warning."""
    return [x for x in _runs(evaluation, evaluation.metrics[0]) if x[1].checks.warnings]


def general_warnings(evaluation: Evaluation) -> list[str]:
    """The warnings that are not about one run's outputs."""
    found = list(evaluation.notes)
    for metric in evaluation.metrics:
        if truncated := sum(run.truncated or 0 for _, run in _runs(evaluation, metric)):
            found.append(
                f"{METRIC_TITLES[metric]} read only the start of {truncated:,} segments, over all "
                "systems"
            )
    return found


def warnings(evaluation: Evaluation) -> list[str]:
    return general_warnings(evaluation) + [
        f"{run.system} on {result.test_set} {result.langs}: {'; '.join(run.checks.warnings)}"
        for result, run in warned_runs(evaluation)
    ]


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
