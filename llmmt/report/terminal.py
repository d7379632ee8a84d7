"""An evaluation as text for a terminal, in tables no wider than a window."""

from collections.abc import Iterator
from textwrap import fill

from llmmt.report import wording
from llmmt.report.evaluation import Evaluation, Result, Table
from llmmt.report.layout import WIDTH, in_blocks, padding, width, with_stacked_titles
from llmmt.report.scores import METRIC_TITLES

_MOST_WARNINGS = 12


class PrintableEvaluation(Evaluation):
    """What `llmmt.evaluate` returns: an evaluation whose `str()` is its tables."""

    def __str__(self) -> str:
        return terminal_report(self)


def terminal_report(evaluation: Evaluation) -> str:
    parts = [part for table in evaluation.tables() for part in _table(table)]
    parts += [part for table in evaluation.tables() for part in _curves(evaluation, table)]
    parts.append("\n".join(wording.legend(evaluation)))
    parts += in_blocks(with_stacked_titles(wording.check_rows(evaluation)))
    for heading, lines in wording.remarks(evaluation).items():
        if heading == "Warnings" and (more := len(lines) - _MOST_WARNINGS) > 0:
            lines = [*lines[:_MOST_WARNINGS], f"and {more} more, in the report"]
        parts.append("\n  ".join([f"{heading}:", *lines]))
    parts.append(f"Report: {evaluation.out / 'report.html'}")
    return "\n\n".join(filter(None, parts))


def _table(table: Table) -> Iterator[str]:
    if len(table.columns) == 1:
        yield from in_blocks(_one_set(table))
        yield _grouped_summaries(table)
    else:
        yield from in_blocks(_many_sets(table))
        widest = max(map(width, table.summaries), default=0)
        yield "\n".join(f"  {x}{padding(x, widest)}  {y}" for x, y in table.summaries.items())
    yield "\n".join(fill(note, WIDTH) for note in wording.optimised_notes(table))


def _curves(evaluation: Evaluation, table: Table) -> Iterator[str]:
    if rows := wording.curve_rows(evaluation, table, _cell):
        yield f"{wording.title(table)} {wording.CURVE_TITLE}:\n" + "\n\n".join(in_blocks(rows))


def _grouped_summaries(table: Table) -> str:
    """The systems, grouped by their verdict on the only set."""
    groups: dict[str, list[str]] = {}
    for summary in sorted(table.summaries.values(), key=lambda x: x.losses - x.wins):
        groups.setdefault(str(summary), []).append(summary.system)
    return "\n".join(
        fill(
            f"  {outcome}: {', '.join(names)}",
            WIDTH,
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
        for outcome, names in groups.items()
    )


def _one_set(table: Table) -> list[list[str]]:
    """A row for each system, with room for every figure."""
    (column,) = table.columns
    titles = wording.FIGURE_TITLES if table.summaries else wording.FIGURE_TITLES[:1]
    second = [f"{METRIC_TITLES[table.second.metric]}  "] if table.second else []
    rows = [[wording.title(table), f"{column.test_set}  ", *titles, *second]]
    for system in table.systems:
        result = table.results.get((system, column.test_set))
        figures = wording.figures(result) if result else [""] * len(titles)
        own, *beside = map(_cell, wording.score_row(table, system))
        rows.append([wording.label(table, system), own, *figures[: len(titles)], *beside])
    return rows


def _many_sets(table: Table) -> list[list[str]]:
    """A grid of sets and systems. Whichever are more numerous become the rows."""
    rows = [[wording.title(table), *wording.score_titles(table)]]
    for system in table.systems:
        rows.append([wording.label(table, system), *map(_cell, wording.score_row(table, system))])
    if len(table.systems) <= len(table.score_columns):
        rows = list(map(list, zip(*rows, strict=True)))
    rows[0][1:] = [f"{name}  " for name in rows[0][1:]]  # over the digits, not over the marks
    return rows


def _cell(result: Result | None) -> str:
    if result is None:
        return f"{wording.ABSENT}  "
    return f"{wording.number(result)} {wording.mark(result) or ' '}"
