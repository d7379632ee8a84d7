import shutil
import subprocess

import pypdfium2
import pytest
import sacrebleu

from llmmt.report.wording import p_text
from tests.report.conftest import FORMULA, MARKUP, cards, choose, opened


@pytest.fixture
def page(browser, paper_sized):
    with opened(browser, paper_sized) as page:
        yield page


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


def test_print_keeps_every_column_the_p_values_and_the_search(page, paper_sized):
    page.fill("#find", "guitar")
    document = pypdfium2.PdfDocument(page.pdf(format="A4"))
    text = " ".join(" ".join(x.get_textpage().get_text_bounded() for x in document).split())
    tested = [x for x in paper_sized.results if x.metric == "chrf" and x.verdict]
    assert len(tested) > 100
    assert all(
        f"{x.difference:+.2f} {p_text(x.p_value)} {p_text(x.holm_p_value)}" in text for x in tested
    )
    assert "with “guitar”" in text
    assert "Save SVG" not in text
    assert page.locator("#en-ja details[open]").count() == 0
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})  # A4, less a margin of 1 cm
    assert page.evaluate("document.documentElement.scrollWidth") <= 718
