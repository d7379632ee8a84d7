"""SVG elements that escape their text and carry their own style, so that a chart stands alone."""

from collections.abc import Callable, Iterable
from unicodedata import east_asian_width

from markupsafe import Markup

NARROW, WIDE = 350, 720
INK, QUIET, GRID = "#1c2330", "#626c7c", "#e2e6ec"
BLUE, ORANGE = "#0b6bbf", "#c2480a"
COLOURS = (BLUE, ORANGE, "#13805f", "#9650b8", "#8f7300", QUIET)
_LETTER = 7.2
_HALF_CAPITAL = 4  # a shift in place of dominant-baseline, which some SVG converters ignore


def element(name: str, *children: str, **attributes: str | float) -> Markup:
    """`class_` is `class`. A child that is not `Markup` is text."""
    written = Markup().join(
        Markup(' {}="{}"').format(
            key.rstrip("_").replace("_", "-"), round(value, 1) if type(value) is float else value
        )
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup().join(children))


def picture(width: int, height: float, label: str, parts: Iterable[str]) -> Markup:
    return element(
        "svg",
        element("rect", width=width, height=height, fill="#fff", class_="paper"),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height:g}",
        font_family="Helvetica, Arial, sans-serif",
        font_size=12,
        role="img",
        aria_label=label,
        class_="wide" if width == WIDE else "narrow",
    )


def at_both_widths(draw: Callable[[int], Markup]) -> Markup:
    """Draw a chart wide and narrow. Scaling the wide one down would make its text too small."""
    return draw(WIDE) + draw(NARROW)


def text(
    words: str, x: float, y: float, anchor: str = "start", fill: str = INK, **style: str | float
) -> Markup:
    """Centred vertically on `y`."""
    return element("text", words, x=x, y=y + _HALF_CAPITAL, text_anchor=anchor, fill=fill, **style)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str, **style: str | float) -> Markup:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **style)


def dashed(x1: float, y1: float, x2: float, y2: float, class_: str = "rule") -> Markup:
    return line(x1, y1, x2, y2, QUIET, stroke_dasharray="3 3", class_=class_)


def interval(x1: float, y1: float, x2: float, y2: float, colour: str) -> Markup:
    style = {"stroke_linecap": "round", "stroke_opacity": "0.45", "class_": "interval"}
    return line(x1, y1, x2, y2, colour, stroke_width=3, **style)


def polyline(places: Iterable[tuple[float, float]], colour: str) -> Markup:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return element("polyline", points=points, fill="none", stroke=colour, stroke_width=1.6)


def dot(x: float, y: float, radius: float, colour: str, hint: str) -> Markup:
    """With a tooltip, which an invisible outline makes easier to hit."""
    outline = {"stroke": colour, "stroke_width": "8", "stroke_opacity": "0"}
    return element("circle", element("title", hint), cx=x, cy=y, r=radius, fill=colour, **outline)


def text_width(words: str) -> float:
    """An upper estimate in pixels, since only the viewer knows the font."""
    return _LETTER * sum(
        1.7 if east_asian_width(x) in "WF" or x in "MWmw@" else 1.3 if x.isupper() else 1
        for x in words
    )


def shortened(words: str, room: float) -> str:
    """Cut in the middle: the names of a grid's systems differ at either end."""
    shown, keep = words, len(words) // 2
    while text_width(shown) > room and keep > 1:
        keep -= 1
        shown = f"{words[:keep]}…{words[-keep:]}"
    return shown
