"""The page's charts, as inline SVG. The style sheet gives them their colours."""

from itertools import pairwise
from unicodedata import east_asian_width

from markupsafe import Markup

from llmmt.report import wording
from llmmt.report.evaluation import Result, Table
from llmmt.report.history import Histogram, Training
from llmmt.report.scores import METRIC_TITLES
from llmmt.report.svg import Axis, element, picture, x_grid, y_grid

NARROW, WIDE = 360, 720
_ROW = 22
_LETTER = 7.2
_SCORE_ROOM = 66
CURVE_COLOURS = 6
_CURVE_AXES = {"step": "update", "tokens": "token"}


def is_wide(table: Table) -> bool:
    return len(table.columns) == 1 or max(map(_text_width, table.systems)) > NARROW / 3


def interval_chart(table: Table, test_set: str, baseline: str | None) -> Markup:
    """A row for each system: its score, its interval and its runs, against the baseline's line."""
    width = WIDE if is_wide(table) else NARROW
    names = {system: _shortened(system, width / 3) for system in table.systems}
    results, bottom = table.on(test_set), _ROW * len(table.systems)
    values = [x for result in results for x in (*result.interval, *(r.score for r in result.runs))]
    axis = Axis.around(values, max(map(_text_width, names.values())) + 14, width - _SCORE_ROOM)
    parts = x_grid(axis, 0, bottom, 5 if width == NARROW else 9)
    if control := table.results.get((baseline or "", test_set)):
        x = axis(control.score)
        parts.append(element("line", x1=x, x2=x, y1=0, y2=bottom, class_="rule"))
    for row, (system, name) in enumerate(names.items()):
        y = _ROW * (row + 0.5)
        label = element("text", name, x=0, y=y, class_="name")
        if result := table.results.get((system, test_set)):
            kind = result.verdict or ("baseline" if system == baseline else "tie")
            parts.append(element("g", label, *_interval(result, axis, y), class_=kind))
        else:
            parts += [label, element("text", "missing", x=width - 16, y=y, class_="tick end")]
    return picture(width, bottom + 22, f"{wording.title(table)} on {test_set}", parts)


def _interval(result: Result, axis: Axis, y: float) -> list[Markup]:
    figures = zip(wording.FIGURE_TITLES, wording.figures(result), strict=True)
    hint = [f"{result.system} {wording.number(result)}", *(f"{k} {x}" for k, x in figures if x)]
    low, high = map(axis, result.interval)
    runs = result.distinct_runs if result.spread is not None else []
    right = axis.end + _SCORE_ROOM
    return [
        element("title", "\n".join(hint)),
        element("line", x1=low, x2=high, y1=y, y2=y, class_="interval"),
        *(element("circle", cx=axis(run.score), cy=y + 6, r=1.6, class_="run") for run in runs),
        element("circle", cx=axis(result.score), cy=y, r=3.6, class_="score"),
        element("text", f"{result.score:.2f}", x=right - 16, y=y, class_="end"),
        element("text", wording.mark(result), x=right - 13, y=y, class_="mark"),
    ]


def curve_groups(training: Training) -> dict[str, list[str]]:
    """The measures that share a chart, by its title: losses together, and each metric alone."""
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for point in training.curve for name in point):
        if name not in ("step", "tokens"):
            title = "loss" if "loss" in name else METRIC_TITLES.get(name, name)
            groups.setdefault(title, []).append(name)
    return groups


def curve_chart(training: Training, measures: list[str]) -> Markup:
    """Drawn against updates and against tokens. The page shows one of the two."""
    return Markup().join(_curves(training, measures, along) for along in _CURVE_AXES)


def _curves(training: Training, measures: list[str], along: str) -> Markup:
    lines = [[(p[along], p[name]) for p in training.curve if name in p] for name in measures]
    kept = [point[along] for point in training.curve if point["step"] in training.kept]
    last = max(point[along] for point in training.curve)
    across = Axis(0, 1.03 * max(last, 1), 44, NARROW - 16)
    up = Axis.around([value for line in lines for _, value in line], 150, 8)
    parts = y_grid(up, across.start, across.end, 5) + x_grid(across, 8, 150, min(5, int(last) or 1))
    parts += [element("line", x1=x, x2=x, y1=8, y2=150, class_="rule") for x in map(across, kept)]
    for index, line in enumerate(lines):
        places = [(across(x), up(value)) for x, value in line]
        path = element("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in places))
        dots = [element("circle", cx=x, cy=y, r=2) for x, y in places if len(places) < 40]
        parts.append(element("g", path, *dots, class_=f"curve c{index % CURVE_COLOURS}"))
    label = f"{', '.join(measures)} of {training.name}, by {_CURVE_AXES[along]}"
    return element("div", picture(NARROW, 172, label, parts), class_=f"by-{along}")


def histogram_chart(histogram: Histogram, thresholds: dict[str, float]) -> Markup:
    """A bin that a threshold cuts is drawn in two colours."""
    bins = [x for x in zip(pairwise(histogram.edges), histogram.counts, strict=True) if x[1]]
    limits = {name: value for name, value in thresholds.items() if -1 < value <= 1}
    across = Axis.around([bins[0][0][0], bins[-1][0][1], *limits.values()], 52, WIDE - 16)
    up = Axis(0, 1.05 * max(histogram.counts), 190, 22)
    parts = y_grid(up, across.start, across.end, min(4, max(histogram.counts)))
    parts += x_grid(across, 22, 190, 10)
    for (low, high), count in bins:
        cuts = sorted({low, high, *(x for x in limits.values() if low < x < high)})
        for start, end in pairwise(cuts):
            kind = "kept" if thresholds["min"] <= start < thresholds["max"] else "dropped"
            hint = element("title", f"{low:g} to {high:g}: {count:,} pairs")
            box = {"x": across(start), "width": across(end) - across(start), "y": up(count)}
            parts.append(element("rect", hint, height=up(0) - up(count), class_=kind, **box))
    for name, value in limits.items():
        x, anchor = across(value), "end" if name == "min" else "start"
        x_text = min(max(x, 70), WIDE - 70) + (-4 if name == "min" else 4)
        parts.append(element("line", x1=x, x2=x, y1=18, y2=190, class_="rule"))
        parts.append(element("text", f"{name} {value:g}", x=x_text, y=9, class_=f"tick {anchor}"))
    return picture(WIDE, 212, "Pairs by the cosine between their sides", parts)


def _text_width(text: str) -> float:
    """An upper estimate, since only the browser knows the font."""
    return _LETTER * sum(
        1.7 if east_asian_width(x) in "WF" or x in "MWmw@" else 1.3 if x.isupper() else 1
        for x in text
    )


def _shortened(text: str, room: float) -> str:
    """Cut in the middle: the names of a grid's systems differ at either end."""
    shown, keep = text, len(text) // 2
    while _text_width(shown) > room:
        keep -= 1
        shown = f"{text[:keep]}…{text[-keep:]}"
    return shown
