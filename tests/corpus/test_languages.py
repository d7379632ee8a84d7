import pytest
from babel import Locale

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.identify import LanguageCheck, is_swapped
from llmmt.corpus.languages import (
    Langs,
    best_matches,
    file_for_direction,
    language_name,
    title_as_code,
)
from llmmt.corpus.pairs import write_pairs
from llmmt.corpus.sets.catalogue import catalogue
from llmmt.runtime.language_codes import respell_inputs, respell_settings

SIMPLIFIED = [
    "这条铁路连接两个沿海城市，全长约三百公里。",
    "请在离开办公室之前关闭电脑并锁好门窗。",
    "医生建议他每天运动，减少咖啡的饮用量。",
]
TRADITIONAL = [
    "這條鐵路連接兩個沿海城市，全長約三百公里。",
    "請在離開辦公室之前關閉電腦並鎖好門窗。",
    "醫生建議他每天運動，減少咖啡的飲用量。",
]
ENGLISH = [
    "This railway links two coastal cities and is about 300 kilometres long.",
    "Please shut down your computer and lock up before you leave the office.",
    "The doctor advised him to exercise every day and to drink less coffee.",
]
PORTUGUESE = ["O trem sai da estação às oito horas da manhã, todos os dias da semana."]


@pytest.mark.parametrize(
    ("canonical", "spellings"),
    {
        "en-ja": "EN-JA eng-jpn eng_Latn-jpn_Jpan en-ja-JP en-ja_JP en-jp en_XX-ja_XX",
        "ko-de": "kor_Hang-deu_Latn ko-KR-de kor-ger",
        "en-pt_br": "en-pt-BR en-pt_BR eng-por_BR en-pt-Latn-BR en-pob",
        "en_us-zh": "en-US-zh-CN en_US-zho_Hans en_us-cmn en_us-zh_hans",
        "zh-zh_hant": "zh-Hans-zh-Hant zh_CN-zh_TW zho_Hans-zho_Hant zh-zh-tw "
        "zh_CHS-zh_CHT zhs-zht",
        "he-ar": "iw-arb_Arab heb_Hebr-ar_AR",
        "sr-sr_latn": "srp_Cyrl-sr_Latn_RS sr-sr@latin",
        "en-x_elvish": "en-x-elvish en-x_Elvish",
    }.items(),
)
def test_spellings_are_equal(canonical, spellings):
    assert {str(Langs.parse(x)) for x in [canonical, *spellings.split()]} == {canonical}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("en-kr", "ko for Korean"),
        ("en-tw", "zh_hant for Chinese"),
        ("ua-en", r"Did you mean uk \(Ukrainian\)"),
        ("en-cz", "Did you mean cs"),
        ("en-japanse", "Did you mean ja"),
        ("src-tgt", "x_src"),
        ("en-zz", "x_zz"),
        ("en-xxx", "x_xxx"),
        ("en-zh_hanz", "zh_x_hanz"),
        ("ja-jpn_Jpan", "two different"),
        ("en-pt-br", "underscore"),
        ("en-ja-de", "underscore"),
        ("en", "two language codes"),
        ("en-", "two language codes"),
        ("en-_", "not a language code"),
    ],
)
def test_unknown_codes_are_refused_with_a_suggestion(text, hint):
    with pytest.raises(ValueError, match=hint):
        Langs.parse(text)


def test_every_language_of_cldr_has_a_spelling_that_reads_back():
    for code in Locale("en").languages.keys() - {"kr", "tw", "chn", "root"}:
        langs = Langs.parse(f"x_other-{code}")
        assert Langs.parse(str(langs)) == Langs.stored(str(langs)) == langs


def test_names():
    names = {
        "kor_Hang": "Korean",
        "kau": "Kanuri",
        "zh-TW": "Chinese (Traditional)",
        "pt_br": "Portuguese (Brazil)",
        "acm_Arab": "Mesopotamian Arabic",
        "x_high_elvish": "High Elvish",
        "ja_x_easy": "Japanese (Easy)",
    }
    assert {code: language_name(code) for code in names} == names


@pytest.mark.parametrize(
    ("code", "marks", "expected"),
    [
        ("ja", "id JA-jp en", "JA-jp"),
        ("en", "en-GB eng", "eng"),
        ("en", "en-GB en-US en_speaker", "en-GB en-US"),
        ("en_us", "en-GB", ""),
        ("pt_br", "pt pt-PT", "pt"),
        ("zh", "zh-TW zh-HK", ""),
        ("zh_hant", "zh zh-CN zh-HK", "zh-HK"),
        ("zh_hant", "zh-CN zh-SG zho_Hans", ""),
        ("ko", "en kr", "kr"),
        ("no", "nn-NO nb-NO", "nb-NO"),
        ("x_elvish", "en Elvish", "Elvish"),
    ],
)
def test_the_marks_that_match(code, marks, expected):
    assert [marks.split()[x] for x in best_matches(code, marks.split())] == expected.split()


def test_titles_that_are_names():
    langs = Langs.parse("pt_pt-zh_hant")
    titles = ["Brazilian Portuguese", "Portuguese (Portugal)", "简体中文", "繁體中文", "Notes"]
    marks = [title_as_code(title, langs) for title in titles]
    assert [best_matches(code, marks) for code in langs] == [[1], [3]]


@pytest.mark.parametrize(
    ("wanted", "offered", "expected"),
    [
        ("en_us-ja", "en-ja ja-en", "en-ja"),
        ("en-pt", "en-pt_br", "en-pt_br"),
        ("en-pt", "en-pt_br en-pt_pt", None),
        ("en-pt_pt", "en-pt_br", None),
        ("en-zh_hant", "en-zh", None),
        ("pt_br-pt", "pt-pt_br", None),
    ],
)
def test_the_direction_that_serves(wanted, offered, expected):
    found = Langs.parse(wanted).closest(map(Langs.parse, offered.split()))
    assert found == (expected and Langs.parse(expected))


def test_public_sets_take_any_spelling():
    assert catalogue()["wmt22"].text(Langs.parse("ja-JP-en-US")).lines == 2008
    with pytest.raises(LlmmtError, match="has no en-zh_hant"):
        catalogue()["wmt24"].text(Langs.parse("en-zh_TW"))


@pytest.mark.parametrize("langs", ["eng_Latn-rus_Cyrl", "en-ru-RU", "eng-rus"])
def test_rules_and_the_swap_check_ignore_the_spelling(tmp_path, langs):
    good = (ENGLISH[2], "Врач посоветовал ему заниматься спортом каждый день.")
    write_pairs(tmp_path / "in.tsv", [good, (ENGLISH[0], ENGLISH[1])])
    write_pairs(tmp_path / "swapped.tsv", [good[::-1]])
    options = {"langs": langs, "encoder": "none", "out": tmp_path / "out.tsv"}
    results = llmmt.filter(tmp_path / "in.tsv", **options).results
    assert (results["kept"], results["language"]) == (1, 1)
    with pytest.raises(LlmmtError, match="looks like ru-en"):
        llmmt.filter(tmp_path / "swapped.tsv", **options)


def test_chinese_scripts():
    def foreign(code, texts):
        return {LanguageCheck(code, "en").is_foreign(text) for text in texts}

    assert foreign("zh", TRADITIONAL + SIMPLIFIED) == foreign("zh_hant", TRADITIONAL) == {False}
    assert foreign("zh_hant", [*SIMPLIFIED, "この鉄道は二つの港町を結んでいます。"]) == {True}
    assert foreign("en", TRADITIONAL) == {True}
    assert not is_swapped(Langs.parse("zh_hans-zh_hant"), SIMPLIFIED, TRADITIONAL)
    assert is_swapped(Langs.parse("zh_hans-zh_hant"), TRADITIONAL, SIMPLIFIED)
    assert is_swapped(Langs.parse("ja-zh"), TRADITIONAL, ["この鉄道は港町を結んでいます。"] * 3)


def test_variants_of_one_language():
    assert not is_swapped(Langs.parse("pt_br-pt_pt"), PORTUGUESE, PORTUGUESE)
    serbian = "Voz polazi sa stanice svakog jutra u osam časova."
    assert not LanguageCheck("sr", "en").is_foreign(serbian)
    assert not LanguageCheck("hi_latn", "en").is_foreign("Train har subah aath baje nikalti hai.")
    assert LanguageCheck("ta", "en").is_foreign(ENGLISH[0])
    assert not LanguageCheck("x_elvish", "en").is_foreign(ENGLISH[0])


@pytest.mark.parametrize(("old", "new"), [("eng_latn-jpn_jpan", "en-ja"), ("en-jp", "eng-ja_JP")])
def test_an_output_stored_under_another_spelling_is_up_to_date(
    tmp_path, corpus_file, capsys, old, new
):
    options = {"encoder": "none", "out": tmp_path / "out.tsv"}
    llmmt.filter(corpus_file, langs="en-ja", **options)
    record = tmp_path / "out.tsv.manifest.json"
    record.write_text(record.read_text().replace('"en-ja"', f'"{old}"'))
    llmmt.filter(corpus_file, langs=new, **options)
    assert "up to date" in capsys.readouterr().err


def test_stored_settings_are_respelled_only_where_they_hold_directions():
    def settings(direction):
        return {
            "directions": [direction],
            "layout": direction,
            "prompts": {direction: "en-kr"},
            "held_out": [{"corpus": ["en-kr"], "langs": direction}],
            "out": "en-kr",
        }

    assert respell_settings(settings("eng-kr")) == settings("en-ko")
    assert respell_settings({"layout": "mix", "langs": "src-xxx"})["langs"] == "x_src-x_xxx"
    assert Langs.stored("xx-ads") == Langs.parse("x_xx-ads")
    inputs = {"also_dev jpn-eng": "1", 'part 1 {"langs":"en-zh_tw"}': "2"}
    assert list(respell_inputs(inputs)) == ["also_dev ja-en", 'part 1 {"langs":"en-zh_hant"}']


def test_a_file_named_under_another_spelling_is_found(tmp_path):
    for name in ("news.eng_Latn-jpn_Jpan.txt", "news.en-kr.txt", "news.notes.txt"):
        (tmp_path / name).touch()
    found = [
        file_for_direction(tmp_path, "news", Langs.parse(x), ".txt").name
        for x in ("en-ja", "en-ko", "ja-en")
    ]
    assert found == ["news.eng_Latn-jpn_Jpan.txt", "news.en-kr.txt", "news.ja-en.txt"]
