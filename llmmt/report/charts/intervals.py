"""The chart of one test set: each system's score and interval, against the baseline's line."""

from markupsafe import Markup

from llmmt.report import wording
from llmmt.report.charts import svg
from llmmt.report.charts.axes import BOTTOM_MARGIN, Axis, x_axis
from llmmt.report.charts.svg import NARROW, element, text, text_width
from llmmt.report.evaluation import Result, Table

_ROW, _TOP = 22, 18
_SCORE_ROOM = 62
_COLOURS = {"better": svg.BLUE, "worse": svg.ORANGE, "tie": svg.QUIET, None: svg.INK}


def is_wide(table: Table) -> bool:
    return len(table.columns) == 1 or _names_width(table) > NARROW / 3


def interval_chart(table: Table, test_set: str, baseline: str | None) -> Markup:
    if not is_wide(table):
        return _chart(table, test_set, baseline, NARROW)
    return svg.at_both_widths(lambda width: _chart(table, test_set, baseline, width))


def _names_width(table: Table) -> float:
    labels = (wording.label(table, system) for system in table.systems)
    return max(map(text_width, [*labels, "System"]))


def _chart(table: Table, test_set: str, baseline: str | None, width: int) -> Markup:
    # A name that is too long to stand beside its bar gets a line of its own, above it.
    is_stacked = _names_width(table) > width / 3
    left, row_height = (16, _ROW + 14) if is_stacked else (_names_width(table) + 14, _ROW)
    results, bottom = table.on(test_set), _TOP + row_height * len(table.systems)
    values = [x for result in results for x in (*result.interval, *(r.score for r in result.runs))]
    axis, title = (
        Axis.around(values, left, width - _SCORE_ROOM),
        wording.axis_title(table, test_set),
    )
    parts = x_axis(axis, _TOP, bottom, 5 if width == NARROW else 9, title, width)
    parts.append(text("System", 2, 8, fill=svg.QUIET, class_="y-title"))
    if control := table.results.get((baseline or "", test_set)):
        parts.append(svg.dashed(axis(control.score), _TOP, axis(control.score), bottom))
    for row, system in enumerate(table.systems, 1):
        y = _TOP + row_height * row - _ROW / 2
        mark = wording.label(table, system).removeprefix(system)
        name = svg.shortened(system, width - 4 - text_width(mark))
        parts.append(text(name + mark, 2, y - 14 * is_stacked))
        if is_stacked:
            parts.append(svg.line(0, y + _ROW / 2, width, y + _ROW / 2, svg.GRID))
        if result := table.results.get((system, test_set)):
            parts.append(_bar(result, axis, y))
        else:
            parts.append(text("missing", width - 16, y, "end", svg.QUIET))
    return svg.picture(width, bottom + BOTTOM_MARGIN, title, parts)


def _bar(result: Result, axis: Axis, y: float) -> Markup:
    low, high = map(axis, result.interval)
    runs = result.distinct_runs if result.spread is not None else []
    right, colour = axis.end + _SCORE_ROOM, _COLOURS[result.verdict]
    return element(
        "g",
        element("title", wording.tooltip(result)),
        svg.interval(low, y, high, y, colour),
        *(element("circle", cx=axis(run.score), cy=y + 6, r=1.6, fill=colour) for run in runs),
        element("circle", cx=axis(result.score), cy=y, r=3.6, fill=colour),
        text(f"{result.score:.2f}", right - 16, y, "end", colour),
        text(wording.mark(result), right - 13, y, fill=colour, font_size=10),
    )
