"""The filter's histogram of cosines. Its scale is logarithmic, so that a few dropped pairs show."""

from itertools import pairwise

from markupsafe import Markup

from llmmt.report.charts import svg
from llmmt.report.charts.axes import BOTTOM_MARGIN, LEFT_MARGIN, Axis, LogAxis, x_axis, y_axis
from llmmt.report.charts.svg import NARROW, element
from llmmt.report.history import Histogram

_TOP, _BOTTOM = 40, 210
_COLOURS = {"kept": svg.BLUE, "dropped": svg.ORANGE}


def histogram_chart(histogram: Histogram, thresholds: dict[str, float]) -> Markup:
    return svg.at_both_widths(lambda width: _chart(histogram, thresholds, width))


def _chart(histogram: Histogram, thresholds: dict[str, float], width: int) -> Markup:
    """A bin that a threshold cuts is drawn in two colours."""
    bins = [x for x in zip(pairwise(histogram.edges), histogram.counts, strict=True) if x[1]]
    limits = {name: value for name, value in thresholds.items() if -1 < value <= 1}
    edges = [bins[0][0][0], bins[-1][0][1], *limits.values()]
    across = Axis.around(edges, LEFT_MARGIN, width - 16)
    up = LogAxis(0.5, 1.3 * max(histogram.counts), _BOTTOM, _TOP)
    parts = y_axis(up, across.start, across.end, 8, "Pairs (log scale)")
    ticks = 6 if width == NARROW else 12
    parts += x_axis(across, _TOP, _BOTTOM, ticks, "Cosine between source and target", width)
    for (low, high), count in bins:
        cuts = sorted({low, high, *(x for x in limits.values() if low < x < high)})
        for start, end in pairwise(cuts):
            kind = "kept" if thresholds["min"] <= start < thresholds["max"] else "dropped"
            hint = element("title", f"{low:g} to {high:g}: {count:,} pair{'s' * (count > 1)}")
            box = {"x": across(start), "width": max(across(end) - across(start) - 0.5, 0.5)}
            box |= {"y": up(count), "height": _BOTTOM - up(count)}
            parts.append(element("rect", hint, fill=_COLOURS[kind], class_=kind, **box))
    for name, value in limits.items():
        x = across(value)
        anchor, shift = ("end", -3) if name == "min" else ("start", 3)
        parts.append(svg.dashed(x, _TOP - 4, x, _BOTTOM))
        label, place = f"{name} {value:g}", min(x + shift, width - (60 if name == "max" else 68))
        parts.append(svg.text(label, place, _TOP - 11, anchor, svg.QUIET, font_size=11))
    for place, (kind, colour) in enumerate(_COLOURS.items()):
        x = LEFT_MARGIN + 60 * place
        parts.append(element("rect", x=x, y=4, width=10, height=10, fill=colour))
        parts.append(svg.text(kind, x + 14, 9))
    return svg.picture(width, _BOTTOM + BOTTOM_MARGIN, "Pairs by cosine", parts)
