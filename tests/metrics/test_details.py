import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import read_lines
from llmmt.metrics.checks import FaultFinder
from llmmt.metrics.numerals import NumberCheck
from llmmt.metrics.placeholders import loses_placeholders
from llmmt.metrics.scores import DEGENERATE
from tests.helpers import DATA, needs_data


@pytest.mark.parametrize(
    ("language", "english", "right", "wrong"),
    [
        ("ja", "It cost 1.5 million yen.", "１５０万円かかった。", "15万円かかった。"),
        ("ja", "120,035,000 people", "1億2003万5千人", "1億2300万5千人"),
        ("ja", "5 billion stars", "50億の星", "5億の星"),
        ("ja", "from 2 to 3 million", "200万から300万まで", "400万から300万まで"),
        ("ja", "on March 4, 2019", "平成31年3月4日に", "平成30年3月4日に"),
        ("ja", "in 1987", "一九八七年に", "2087年に"),
        ("ja", "30% of 45 towns", "四十五町の3割", "四十五町の4割"),
        ("ja", "at 4:30 p.m.", "16時半に", "17時半に"),
        ("zh", "2 trillion yuan", "2万亿元", "2亿元"),
        ("de", "1,234.5 tonnes", "1.234,5 Tonnen", "1.243,5 Tonnen"),
        ("de", "25,000 seats", "25 000 Plätze", "2 500 Plätze"),
        ("de", "$18 billion", "18 Mrd. Dollar", "18 Billionen Dollar"),
        ("de", "on 12/24/2020", "am 24.12.2020", "am 23.12.2020"),
        ("de", "at 8:15 pm", "um 20.15 Uhr", "um 21.15 Uhr"),
        ("de", "3 cats, 14 dogs", "drei Katzen, 14 Hunde", "drei Katzen, 41 Hunde"),
        ("fr", "2.5 billion people", "2,5 milliards de gens", "5,2 milliards de gens"),
        ("ar", "page 472", "صفحة ٤٧٢", "صفحة ٤٢٧"),
    ],
)
def test_a_number_is_compared_by_value_in_both_directions(language, english, right, wrong):
    forward, back = NumberCheck(Langs("en", language)), NumberCheck(Langs(language, "en"))
    assert not forward.is_changed(english, right)
    assert not back.is_changed(right, english)
    assert forward.is_changed(english, wrong)
    assert back.is_changed(wrong, english)


@given(
    st.text("0159０٤.,: '、十万億兆〇二半月割m", max_size=40), st.sampled_from(["", " 1 million"])
)
def test_any_text_keeps_its_own_numbers(text, more):
    assert not NumberCheck(Langs("en", "en_gb")).is_changed(text + more, text + more)


def test_a_dropped_number_counts_only_if_no_one_would_spell_it_out():
    check = NumberCheck(Langs("en", "de"))
    assert check.is_changed("Founded in 1887.", "Gegründet.")
    assert not check.is_changed("Over 2,000 came.", "Über zweitausend kamen.")


def test_a_conversion_that_the_reference_makes_too_is_no_fault():
    check, source, output = NumberCheck(Langs("en", "de")), "80 feet deep", "24 Meter tief"
    assert check.is_changed(source, output, ["80 Fuß tief"])
    assert not check.is_changed(source, output, ["80 Fuß tief", "25 Meter tief"])


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("20 %ige Lösung, %i", "%i, 20% solution", "20% solution"),
        ("%s has %1$d", "%1$d個を%sが", "%sが"),
        ("%(name)s and %.2f", "%.2fと%(name)s", "%.2fと%(名前)s"),
        ("{0}, {name}, {0}", "{name}{0}{0}", "{name}{0}"),
        ("Hi {{ user }}", "やあ{{user}}", "やあ{user}"),
        ("Hi ${user}", "やあ${user}", "やあ{user}"),
        ("Dear #NAME#,", "#NAME#様", "#名前#様"),
        ("<b>Bold</b><br/>", "<b>太字</b><br>", "<b>太字<br>"),
        ('<a title="Top">go</a>', '<a title="上">行く</a>', "行く"),
        ('<x id="1"/><x id="2"/>', '<x id="2"/><x id="1"/>', '<x id="1"/><x id="1"/>'),
    ],
)
def test_a_placeholder_may_move_but_not_change(source, right, wrong):
    assert not loses_placeholders(source, right)
    assert loses_placeholders(source, wrong)
    assert not loses_placeholders(source, wrong, [wrong])


@pytest.mark.parametrize("text", ["50%ige Lösung", "up 5% daily", "a <b or c> d", "#1 and #2"])
def test_ordinary_text_has_no_placeholder(text):
    assert not loses_placeholders(text, "")


@needs_data
@pytest.mark.parametrize(
    ("stem", "language"), [("wmt20/newstest2020-enja", "ja"), ("wmt-ende/newstest2014", "de")]
)
def test_human_translations_rarely_fail_a_check_even_without_a_reference(stem, language):
    english, other = (list(read_lines(DATA / f"{stem}.{code}")) for code in ("en", language))
    both = {Langs("en", language): (english, other), Langs(language, "en"): (other, english)}
    for langs, sides in both.items():
        found = list(map(FaultFinder(langs).fault, *sides))
        assert sum(map(bool, found)) < 0.015 * len(found)
        assert sum(fault in DEGENERATE for fault in found) < 0.002 * len(found)
