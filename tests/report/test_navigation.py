"""Links to faulty lines, the address, Back, and search."""

import pytest
from playwright.sync_api import expect

import llmmt
from llmmt.metrics.lexical import Chrf
from llmmt.metrics.scorer import Scorer, ScoreSettings
from tests.evaluate.world import World
from tests.helpers import needs_data
from tests.metrics import wmt22
from tests.report.conftest import BROKEN, cards, choose, opened


@pytest.fixture
def page(browser, faulty):
    with opened(browser, faulty) as page:
        yield page


def captions(page):
    return page.locator("#rows caption").all_text_contents()


def view(page):
    controls = page.eval_on_selector_all(
        "select, #find, #metrics :checked", "x => x.map((y) => y.value)"
    )
    return controls, page.text_content("#tally"), cards(page)


def test_a_warning_opens_its_lines_labelled_and_numbered_as_in_the_whole_set(page):
    page.click("#warnings >> text=3 of 59 lines stop early")
    assert captions(page) == ["news, line 5", "news, line 9", "news, line 40"]
    assert page.locator("#rows .fault").all_text_contents() == ["cut off"] * 3
    assert (page.input_value("#a"), page.input_value("#b")) == (BROKEN, "base")
    assert 0 <= page.locator("#rows article").first.bounding_box()["y"] < 720
    page.click("#warnings >> text=unrelated to its references")
    assert (page.input_value("#a"), captions(page)[0]) == ("shifted", "news, line 2")


def test_every_count_opens_as_many_lines_as_it_says(browser, paper_sized, faulty):
    for report in (paper_sized, faulty):
        with opened(browser, report) as page:
            links = page.locator("#checks a[href*='fault=']").all()
            assert links
            for link in links:
                link.dispatch_event("click")
                assert page.text_content("#tally").startswith(f"{link.text_content()} sentence")


def test_lines_too_long_for_a_metric_can_be_opened(browser, tmp_path, monkeypatch):
    def measure(*arguments):
        return [x._replace(truncated_lines=[2, 6]) for x in lexical(*arguments)]

    lexical, world = Chrf.measure, World(tmp_path, {"news": "en-ja"})
    monkeypatch.setattr(Chrf, "measure", measure)
    monkeypatch.setattr(Scorer, "_comet", Chrf())  # which stands in for COMET
    monkeypatch.setattr(ScoreSettings, "comet", lambda _: Chrf())
    with opened(
        browser, world.evaluate({"base": world.system("base", 0)}, metrics="comet")
    ) as page:
        page.click("#warnings >> text=2 of base on news en-ja")
        assert captions(page) == ["news, line 3", "news, line 7"]
        assert page.locator("#rows .fault").all_text_contents() == ["too long for COMET"] * 2


def test_back_and_forward_restore_the_controls_and_the_list(page):
    steps = [
        lambda: choose(page, a="late"),
        lambda: page.click("#metrics >> text=BLEU"),
        lambda: page.locator("#find").press_sequentially("teacher"),
        lambda: page.click("#warnings >> text=stop early"),
    ]
    views = [view(page)]
    for step in steps:
        step()
        views.append(view(page))
    assert len({tally for _, tally, _ in views}) == len(views)
    assert "BLEU" in views[-1][1]
    for earlier in reversed(views[:-1]):
        page.go_back()
        assert view(page) == earlier
    page.go_forward()
    assert view(page) == views[1]
    page.goto("about:blank")
    page.go_back()
    assert view(page) == views[1]


def test_back_from_a_counts_lines_returns_to_the_count(page):
    link = page.locator("#checks a").first
    link.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    link.click()
    assert page.evaluate("scrollY") > before > 0
    page.go_back()
    expect(link).to_be_in_viewport()


def test_an_address_opens_the_same_view_and_an_outdated_one_the_default(browser, faulty, page):
    first = view(page)
    choose(page, a=BROKEN, b="late", order="worst", fault="any")
    page.fill("#find", "the ")
    page.click("nav >> text=Checks")
    assert cards(page)
    with opened(browser, faulty, page.evaluate("location.hash")) as other:
        assert view(other) == view(page) != first
        assert 0 <= other.locator("#checks").bounding_box()["y"] < 100
    with opened(browser, faulty, "#gone?set=x&a=constructor&metric=ter&order=%&fault=y") as other:
        assert view(other) == first


@pytest.mark.parametrize(
    ("query", "hit"),
    [
        ("ﬁnale ", "ﬁnale"),
        ("IT'S  room", "It’s room"),
        ("don’t", "don't"),
        ("１０１", "101"),
        ("2024", "２０２４"),
        ("ガイド", "ｶﾞｲﾄﾞ"),
        ("(a+b)", "(a+b)"),
    ],
)
def test_search_ignores_spaces_case_width_and_quotes_and_marks_its_hits(page, query, hit):
    choose(page, a=BROKEN)
    page.fill("#find", query)
    assert captions(page) == ["news, line 20"]
    assert page.locator("#rows mark").all_text_contents() == [hit]


@needs_data
def test_the_failed_wmt22_submission_leads_to_its_lines(browser, tmp_path):
    source, reference, outputs = wmt22.files("ja-en")
    suite, options = {"wmt22:ja-en": [source, reference]}, {"metrics": "bleu", "resamples": 100}
    with opened(
        browser, llmmt.evaluate(suite=suite, system=outputs, out=tmp_path, **options)
    ) as page:
        assert page.locator("#warnings li").count() == 1
        page.click("text=312 of 2,008 lines stop early")
        assert page.text_content("#tally").startswith("312 sentences of wmt22 ja-en, where AIST")
        lines = outputs["AIST"].read_text("utf-8").split("\n")
        numbers = [int(caption.split()[-1]) for caption in captions(page)]
        assert [card[2] for card in cards(page)] == [lines[n - 1].strip() for n in numbers]
        assert page.locator("#rows .fault").count() >= len(numbers) == 20
