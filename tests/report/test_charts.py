"""The charts in a browser: their geometry, their size on a phone, and saved as files."""

from xml.etree import ElementTree

import pytest

from llmmt.report.charts.training import training_charts
from llmmt.report.history import Training
from tests.report.conftest import CURVE, choose, opened

CLASHES = """() => [...document.querySelectorAll("svg")].filter((x) => x.checkVisibility())
  .flatMap((svg) => {
    const frame = svg.getBoundingClientRect();
    const boxes = [...svg.querySelectorAll("text, .interval")]
      .map((x) => [x.outerHTML, x.getBoundingClientRect()]).filter(([, box]) => box.width);
    const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1
      && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    return boxes.filter(([, a], n) => a.left < frame.left - 1 || a.right > frame.right + 1
      || a.top < frame.top - 1 || a.bottom > frame.bottom + 1
      || boxes.slice(n + 1).some(([, b]) => meet(a, b))).map(([html]) => html);
  })"""
SMALLEST_TEXT = """(texts) => Math.min(...texts.map((x) =>
  parseFloat(getComputedStyle(x).fontSize) * Math.hypot(x.getScreenCTM().a, x.getScreenCTM().b)))"""
LOOKS = """(svg) => [...svg.querySelectorAll("*:not(.paper, title)")].map((x) => {
  const { fill, stroke, strokeWidth, fontSize, fontFamily, textAnchor } = getComputedStyle(x);
  return [fill, stroke, strokeWidth, fontSize, fontFamily, textAnchor];
})"""


def numbers(locator, attribute):
    return [float(x.get_attribute(attribute)) for x in locator.all()]


def y_values(chart, heights):
    """The values at these heights, read from the chart's tick labels as a reader would."""
    labels = chart.locator(".y-tick")
    values, places = list(map(float, labels.all_text_contents())), numbers(labels, "y")
    slope = (values[-1] - values[0]) / (places[-1] - places[0])
    return [values[0] + slope * (y + 4 - places[0]) for y in heights]  # labels sit 4 lower


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize(("report", "charts"), [("paper_sized", 18 + 2 + 1), ("faulty", 2)])
def test_nothing_overlaps_spills_or_is_too_small(browser, request, report, charts, width):
    with opened(browser, request.getfixturevalue(report)) as page:
        page.set_viewport_size({"width": width, "height": 900})
        assert page.locator("svg:visible").count() == charts
        assert page.evaluate(CLASHES) == []
        assert page.locator("svg:visible text").evaluate_all(SMALLEST_TEXT) >= 9.5
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        name, score = (page.locator(f"#rows th {x}").first.bounding_box() for x in ("span", "b"))
        assert name["x"] + name["width"] < score["x"] or name["y"] + name["height"] <= score["y"]


def test_a_saved_chart_has_axis_titles_and_looks_the_same_alone(
    browser, paper_sized, faulty, tmp_path
):
    places = [(paper_sized, x) for x in ("#en-ja", "#training", "#data")] + [(faulty, ".quality")]
    for report, place in places:
        with opened(browser, report) as page:
            figure = page.locator(f"{place} figure:visible").first
            with page.expect_download() as saving:
                figure.get_by_text("Save SVG").click()
            saving.value.save_as(file := tmp_path / saving.value.suggested_filename)
            on_page = figure.locator("svg:visible").evaluate(LOOKS)
        root = ElementTree.parse(file).getroot()
        assert (file.suffix, root.tag) == (".svg", "{http://www.w3.org/2000/svg}svg")
        assert all(root.find(f".//*[@class='{axis}-title']").text for axis in "xy")
        with browser.new_page() as alone:
            alone.goto(file.as_uri())
            assert alone.locator("svg").evaluate(LOOKS) == on_page


def test_the_quality_curve_shows_scores_intervals_and_the_baseline(browser, faulty):
    results = {x.system: x for x in faulty.results if x.metric == "chrf"}
    points = [results[name] for name in sorted(CURVE, key=CURVE.get)]
    with opened(browser, faulty) as page:
        chart = page.locator(".quality svg:visible")
        for part, attribute, expected in [
            ("circle", "cy", [x.score for x in points]),
            (".interval", "y1", [x.interval[0] for x in points]),
            (".interval", "y2", [x.interval[1] for x in points]),
            (".rule", "y1", [results["base"].score]),
        ]:
            heights = numbers(chart.locator(part), attribute)
            assert y_values(chart, heights) == pytest.approx(expected, abs=0.1)
        zero = numbers(chart.locator(".x-tick"), "x")[0]
        early, late = (x - zero for x in numbers(chart.locator("circle"), "cx"))
        assert late / early == pytest.approx(CURVE["late"] / CURVE["early"], rel=0.01)


def test_runs_share_a_chart_with_values_from_update_0_against_updates_or_tokens(
    browser, paper_sized
):
    with opened(browser, paper_sized) as page:
        chart = page.locator("#training svg:visible").first
        names, values = (chart.locator(x).all_text_contents() for x in (".name", ".value"))
        assert dict(zip(names, values, strict=True)) == {
            "sft": "5.000 → 1.800",
            "lora": "3.000 → 3.000",
        }
        rings = y_values(chart, numbers(chart.locator(".kept"), "cy"))
        assert sorted(rings) == pytest.approx([0.6, 1.8, 3], abs=0.02)
        assert chart.locator(".x-tick").last.text_content() == "1.5k"
        choose(page, along="tokens")
        assert chart.locator(".x-tick").last.text_content() == "10k"
        assert page.evaluate(CLASHES) == []


def test_a_small_measure_keeps_its_digits():
    curve = [{"step": n, "tokens": n, "kl": 0.00123 * n} for n in (1, 2)]
    (chart,) = training_charts([Training(name="aligned", stage="align", curve=curve, kept=[2])])
    assert chart.measure == "KL"
    assert "0.00123 → 0.00246" in chart.pictures["step"]


def test_one_dropped_pair_among_millions_is_visible(browser, paper_sized):
    with opened(browser, paper_sized) as page:
        bar = page.locator("#data svg:visible .dropped").first
        assert bar.text_content().startswith("-1 to 0: 1 pair")
        assert bar.bounding_box()["height"] > 5
