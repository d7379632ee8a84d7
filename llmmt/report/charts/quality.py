"""Quality against pretraining tokens on one test set, which shows when to stop pretraining."""

from collections.abc import Iterator, Mapping

from markupsafe import Markup

from llmmt.metrics.scores import merit
from llmmt.report import wording
from llmmt.report.charts import svg
from llmmt.report.charts.axes import BOTTOM_MARGIN, LEFT_MARGIN, Axis, short, x_axis, y_axis
from llmmt.report.charts.legend import Entry, legend, legend_height
from llmmt.report.charts.svg import COLOURS, NARROW
from llmmt.report.evaluation import Evaluation, Result, Table

_TOP, _BOTTOM = 8, 188
_Curves = Mapping[str, list[tuple[int, Result]]]
"""Each curve's tokens and results, by tokens."""


def quality_charts(evaluation: Evaluation, table: Table) -> Iterator[tuple[str, Markup]]:
    """Each set's name and chart. Curves beyond the colours go to further charts on its scales."""
    for column in table.columns:
        curves: dict[str, list[tuple[int, Result]]] = {}
        for curve, system, tokens in evaluation.curve_points:
            if result := table.results.get((system, column.test_set)):
                curves.setdefault(curve, []).append((tokens, result))
        control = table.results.get((evaluation.baseline or "", column.test_set))
        for start in range(0, len(curves), len(COLOURS)):
            yield column.test_set, _chart(table, column.test_set, curves, start, control)


def _chart(
    table: Table, test_set: str, curves: _Curves, start: int, control: Result | None
) -> Markup:
    every = [point for points in curves.values() for point in points]
    values = [end for _, result in every for end in result.interval]
    up = Axis.around([*values, control.score] if control else values, _BOTTOM, _TOP)
    last = max(tokens for tokens, _ in every)
    across = Axis(0, 1.04 * max(last, 1), LEFT_MARGIN, NARROW - 16)
    title = wording.axis_title(table, test_set)
    parts = y_axis(up, across.start, across.end, 6, wording.metric_title(table.metric))
    parts += x_axis(across, _TOP, _BOTTOM, min(5, last or 1), "Pretraining tokens", NARROW)
    entries = []
    for (name, points), colour in zip([*curves.items()][start:], COLOURS, strict=False):
        parts.append(svg.polyline(((across(n), up(x.score)) for n, x in points), colour))
        for tokens, result in points:
            x, (low, high) = across(tokens), map(up, result.interval)
            hint = f"{wording.tooltip(result)}\n{tokens:,} pretraining tokens"
            parts.append(svg.interval(x, low, x, high, colour))
            parts.append(svg.dot(x, up(result.score), 3.2, colour, hint))
        tokens, best = max(points, key=lambda point: merit(table.metric, point[1].score))
        entries.append(Entry(name, f"{best.score:.2f} at {short(tokens)}", colour))
    if control:
        parts.append(svg.dashed(across.start, up(control.score), across.end, up(control.score)))
        entries.append(Entry(f"{control.system} (baseline)", f"{control.score:.2f}", None))
    top = _BOTTOM + BOTTOM_MARGIN
    parts += legend(entries, f"best on {test_set} {table.langs}", top, NARROW)
    return svg.picture(
        NARROW, top + legend_height(entries), f"{title} {wording.CURVE_TITLE}", parts
    )
