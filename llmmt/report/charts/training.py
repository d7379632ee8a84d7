"""Training curves. The runs of one stage are drawn together, on shared scales."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markupsafe import Markup

from llmmt.report.charts import svg
from llmmt.report.charts.axes import BOTTOM_MARGIN, LEFT_MARGIN, Axis, x_axis, y_axis
from llmmt.report.charts.legend import Entry, legend, legend_height
from llmmt.report.charts.svg import COLOURS, NARROW, element
from llmmt.report.history import Training
from llmmt.report.scores import METRIC_TITLES

_TOP, _BOTTOM = 8, 168
_X_TITLES = {"step": "Updates", "tokens": "Training tokens"}
_WORDS = METRIC_TITLES | {"kl": "KL"}
_MOST_DOTS = 40
_MOST_LENGTH_RATIO = 10


class TrainingChart(NamedTuple):
    stage: str
    measure: str
    pictures: dict[str, Markup]
    """Against `step` and against `tokens`. The page shows one of the two."""


def training_charts(trainings: Sequence[Training]) -> Iterator[TrainingChart]:
    """A chart for each stage and measure, or several where there are more runs than colours."""
    for stage in dict.fromkeys(run.stage for run in trainings):
        runs = [run for run in trainings if run.stage == stage]
        points = [point for run in runs for point in run.curve]
        measures = [x for x in dict.fromkeys(x for p in points for x in p) if x not in _X_TITLES]
        for measure in measures:
            alike = [x for x in measures if x == measure or ("loss" in x and "loss" in measure)]
            up = Axis.around((p[x] for p in points for x in alike if x in p), _BOTTOM, _TOP)
            for group in _of_similar_length(runs):
                ends = {x: max(run.curve[-1][x] for run in group) for x in _X_TITLES}
                for start in range(0, len(group), len(COLOURS)):
                    shown = group[start : start + len(COLOURS)]
                    if any(measure in run.curve[-1] for run in shown):
                        pictures = {x: _chart(shown, measure, up, x, ends[x]) for x in _X_TITLES}
                        yield TrainingChart(stage, _title(measure), pictures)


def _of_similar_length(runs: Sequence[Training]) -> list[list[Training]]:
    """Groups that can share an x axis. A far longer run would squeeze the others into a corner."""
    groups: list[list[Training]] = []
    for run in sorted(runs, key=lambda run: run.updates):
        if not groups or run.updates > _MOST_LENGTH_RATIO * groups[-1][0].updates:
            groups.append([])
        groups[-1].append(run)
    return [sorted(group, key=runs.index) for group in groups]


def _title(measure: str) -> str:
    first, *rest = measure.split("_")
    words = [_WORDS.get(first, first.capitalize()), *(_WORDS.get(word, word) for word in rest)]
    return " ".join(words)


def _digits(measure: str, up: Axis) -> int:
    """Decimals for the measure's values, such as 2 for BLEU and 5 for a KL of 0.00123."""
    needed = 2 - math.floor(math.log10(max(abs(up.low), abs(up.high))))
    return min(max(3 if "loss" in measure else 2, needed), 6)


def _chart(runs: Sequence[Training], measure: str, up: Axis, along: str, end: float) -> Markup:
    across, title = Axis(0, 1.03 * max(end, 1), LEFT_MARGIN, NARROW - 16), _title(measure)
    parts = y_axis(up, across.start, across.end, 6, title)
    parts += x_axis(across, _TOP, _BOTTOM, min(5, int(end) or 1), _X_TITLES[along], NARROW)
    entries, digits = [], _digits(measure, up)
    for run, colour in zip(runs, COLOURS, strict=False):
        if not (points := [point for point in run.curve if measure in point]):
            continue
        places = [(across(point[along]), up(point[measure])) for point in points]
        parts.append(svg.polyline(places, colour))
        for point, (x, y) in zip(points, places, strict=True):
            where = f"update {point['step']:,.0f}, {point['tokens']:,.0f} tokens"
            hint = f"{run.name}: {point[measure]:.{digits}f} at {where}"
            parts.append(svg.dot(x, y, 2 if len(points) < _MOST_DOTS else 0.8, colour, hint))
            if point["step"] in run.kept:
                ring = {"fill": "none", "stroke": colour, "class_": "kept"}
                parts.append(element("circle", cx=x, cy=y, r=5, **ring))
        kept = next((point for point in points if [point["step"]] == run.kept[:1]), points[-1])
        values = f"{points[0][measure]:.{digits}f} → {kept[measure]:.{digits}f}"
        entries.append(Entry(run.name, values, colour))
    top = _BOTTOM + BOTTOM_MARGIN
    parts += legend(entries, "first → kept (ring)", top, NARROW)
    label = f"{title} in {runs[0].stage}, by {_X_TITLES[along].lower()}"
    return svg.picture(NARROW, top + legend_height(entries), label, parts)
