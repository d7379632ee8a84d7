import shutil
import subprocess

import pytest
import sacrebleu
from playwright.sync_api import sync_playwright

from tests.report.conftest import FORMULA, MARKUP

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

CLASHES = """() => [...document.querySelectorAll("svg")].filter((x) => x.checkVisibility())
  .flatMap((svg) => {
    const frame = svg.closest("figure").getBoundingClientRect();
    const boxes = [...svg.querySelectorAll("text, .interval")]
      .map((x) => [x.outerHTML, x.getBoundingClientRect()]).filter(([, box]) => box.width);
    const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1
      && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    return boxes.filter(([, a], n) => a.left < frame.left || a.right > frame.right
      || boxes.slice(n + 1).some(([, b]) => meet(a, b))).map(([html]) => html);
  })"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, paper_sized):
    """The report, which must raise no error and ask for no other file."""
    page, events, address = browser.new_page(), [], (paper_sized.out / "report.html").as_uri()
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert events == [address]


def choose(page, **choices):
    for name, choice in choices.items():
        page.select_option(f"#{name}", choice)


def cards(page):
    script = "rows => rows.map((x) => [...x.querySelectorAll('td')].map((td) => td.textContent))"
    return page.eval_on_selector_all("#rows article", script)


@pytest.mark.parametrize("width", [1280, 420])
def test_nothing_overlaps_or_spills(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    assert page.locator("svg:visible").count() == 18 + 2 + 1
    assert page.evaluate(CLASHES) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_markup_and_formulas_stay_text(page):
    choose(page, set="wmt20-robust0 en-ja", a="sft-10m", order="line")
    assert [card[2] for card in cards(page)[:2]] == [MARKUP, FORMULA]
    assert page.locator("#data td").first.text_content() == MARKUP
    assert page.locator("img, i, td b").count() == 0
    assert page.title() == "llmmt evaluation"


def japanese_fonts():
    """The families that this machine has for Japanese, by fontconfig."""
    if not shutil.which("fc-list"):
        return []
    return subprocess.check_output(["fc-list", ":lang=ja", "family"], text=True).splitlines()


def test_japanese_is_drawn_in_a_japanese_font(browser, paper_sized):
    if not any("JP" in family for family in japanese_fonts()):
        pytest.skip("no Noto CJK JP or other JP font is installed (Debian: fonts-noto-cjk)")
    page = browser.new_page()  # of its own, since the inspector requests the file again
    page.goto((paper_sized.out / "report.html").as_uri())
    session = page.context.new_cdp_session(page)
    session.send("DOM.enable")
    session.send("CSS.enable")
    root = session.send("DOM.getDocument")["root"]["nodeId"]
    node = session.send("DOM.querySelector", {"nodeId": root, "selector": "#rows [lang=ja]"})
    fonts = session.send("CSS.getPlatformFontsForNode", node)["fonts"]
    assert any("JP" in font["familyName"] for font in fonts), fonts


def test_sentences_come_by_their_gap_and_a_few_at_a_time(page):
    choose(page, a="mix@1", order="a")
    assert len(cards(page)) == 20
    page.click("#more")
    gaps = [
        sacrebleu.sentence_chrf(a, [reference]).score
        - sacrebleu.sentence_chrf(b, [reference]).score
        for _, reference, a, b in cards(page)
    ]
    assert len(gaps) == 40
    assert gaps == pytest.approx(sorted(gaps, reverse=True), abs=0.02)
    assert gaps[0] > gaps[-1] > 0
    page.fill("#find", "GUITAR")
    assert {"guitar" in card[0] for card in cards(page)} == {True}


def test_the_metric_switch_changes_tables_and_sentences(page, paper_sized):
    page.click("#metrics >> text=BLEU")
    bleu = next(x for x in paper_sized.results if (x.system, x.metric) == ("base", "bleu"))
    assert page.locator(".scores:visible td").first.text_content() == f"{bleu.score:.2f}"
    assert "by BLEU" in page.text_content("#tally")


def test_curves_are_drawn_against_updates_or_tokens(page):
    def last_tick():
        return page.locator("#training svg:visible").first.locator(".middle").last.text_content()

    assert last_tick() == "1.5k"
    choose(page, along="tokens")
    assert last_tick() == "10k"
    assert page.locator("#training svg:visible .rule").count() == 2 * 2
    assert page.evaluate(CLASHES) == []
