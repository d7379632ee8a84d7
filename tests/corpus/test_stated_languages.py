"""Titles, keys, tags, file names and manifests, against the languages that are asked for."""

import pytest

import llmmt
from llmmt.runtime.errors import LlmmtError
from tests.corpus.reading import SENTENCES, as_json_lines, as_table, corpus, read

TURNED = [pair[::-1] for pair in SENTENCES]


def as_tmx(units):
    variants = (
        "".join(f'<tuv xml:lang="{mark}"><seg>{text}</seg></tuv>' for mark, text in unit.items())
        for unit in units
    )
    return f"<tmx><body>{''.join(f'<tu>{unit}</tu>' for unit in variants)}</body></tmx>"


def in_every_format(save, marks, rows):
    """The files of each corpus that holds `rows` under these marks."""
    records = [dict(zip(marks, row, strict=True)) for row in rows]
    yield [save("a.tsv", as_table([marks, *rows]))]
    yield [save("a.jsonl", as_json_lines(records))]
    yield [save("a.tmx", as_tmx(records))]
    if len(marks) == 2:
        yield [save(f"a.{mark}", as_table([x[mark]] for x in records)) for mark in marks]


@pytest.mark.parametrize("langs", ["en-ja", "eng_Latn-jpn_Jpan", "en_US-ja_JP"])
@pytest.mark.parametrize("marks", [("ja", "en"), ("jpn", "eng"), ("jpn_Jpan", "EN-us")])
def test_any_spelling_matches_any_other(save, langs, marks):
    for files in in_every_format(save, marks, TURNED):
        assert read(*files, langs=langs) == SENTENCES, files


@pytest.mark.parametrize(
    ("mark", "wanted"),
    [
        ("pt-BR", "pt_pt"),
        ("zh-TW", "zh_hans"),
        ("zho_Hans", "zh_tw"),
        ("sr-Latn", "sr"),
        ("de", "fr"),
    ],
)
def test_one_variant_is_not_read_as_another(save, mark, wanted):
    for files in in_every_format(save, ("en", mark), SENTENCES):
        with pytest.raises(LlmmtError, match=mark):
            read(*files, langs=f"en-{wanted}")


def test_of_two_variants_one_must_be_chosen(save):
    rows = [("The bus.", "O ônibus.", "O autocarro."), ("The train.", "O trem.", "O comboio.")]
    for files in in_every_format(save, ("en", "pt-BR", "pt-PT"), rows):
        with pytest.raises(LlmmtError, match=r"pt-BR.* .?pt-PT"):
            read(*files, langs="en-pt")
        assert read(*files, langs="en-pt_PT") == [row[::2] for row in rows]
        assert read(*files, langs="pt_br-pt_pt") == [row[1:] for row in rows]


def test_a_memory_is_read_in_one_variant_throughout(save, capsys):
    units = [{"en": "Lift", "fr-CA": "Un"}, *[{"en": "Hall", "de": "Flur"}] * 3000]
    units += [{"en": "Car", "fr-FR": "Voiture"}]
    with pytest.raises(LlmmtError, match="fr-CA and fr-FR"):
        corpus(save("a.tmx", as_tmx(units)), langs="en-fr").sample()
    path = save("b.tmx", as_tmx([*units, {"en": "Tea", "fr": "Thé"}]))
    assert read(path, langs="en-fr_CA") == [("Lift", "Un")]
    assert read(path, langs="en-fr") == [("Car", "Voiture"), ("Tea", "Thé")]
    assert "fr, fr-FR, and not fr-CA" in capsys.readouterr().err


def test_a_merged_memory_keeps_both_spellings_of_one_variant(save):
    marks = ["en", "EN-US"] * 2
    units = [{mark: s, "ja": t} for mark, (s, t) in zip(marks, SENTENCES, strict=True)]
    path = save("a.tmx", as_tmx(units))
    assert read(path) == SENTENCES
    assert read(path, langs="en_gb-ja") == SENTENCES[::2]
    units = [{"en": "Bus", "pt": "Autocarro"}, {"en": "Train", "pt-BR": "Trem"}]
    assert read(save("b.tmx", as_tmx(units)), langs="en-pt") == [("Bus", "Autocarro")]
    units = [{"en-US": "Color", "en": "Colour"}]
    assert read(save("c.tmx", as_tmx(units)), langs="en-en_us") == [("Colour", "Color")]


@pytest.mark.parametrize(
    ("mark", "code"),
    [("de-DE-1996", "de"), ("es-ES_tradnl", "es"), ("ES-EM", "es"), ("zh-CHS", "zh")],
)
def test_a_memory_may_have_a_tool_s_own_subtags(save, mark, code):
    path = save("a.tmx", as_tmx([{"en": "Taxi please", mark: "Taxi"}]))
    assert read(path, langs=f"en-{code}") == [("Taxi please", "Taxi")]


@pytest.mark.parametrize("mark", ["zh-CHT", "zh-traditional"])
def test_a_further_subtag_does_not_hide_another_script(save, mark):
    with pytest.raises(LlmmtError, match=mark):
        read(save("a.tmx", as_tmx([{"en": "Door", mark: "門"}])), langs="en-zh")


@pytest.mark.parametrize("form", ["{}{}", "{}_{}", "{}2{}", "{}-US-{}"])
def test_a_direction_may_be_spelled_in_other_ways(save, form):
    rows = [("Hi.", "Salut.", form.format("en", "fr"))]
    rows += [(*pair, form.format("en", "ja")) for pair in SENTENCES]
    assert read(save("a.tsv", as_table([("src", "ref", "lp"), *rows]))) == SENTENCES


def test_labels_that_name_no_language_do_not_bar_a_file(save):
    def labelled(*labels):
        header = ("source", "target", "source_lang", "target_lang")
        return save("a.tsv", as_table([header, *((*pair, *labels) for pair in SENTENCES)]))

    assert read(labelled("auto", "ja")) == read(labelled("1033", "1041")) == SENTENCES
    for labels in ("auto", "ko"), ("English", "Korean"):
        with pytest.raises(LlmmtError, match="no en-ja pairs"):
            read(labelled(*labels))


@pytest.mark.parametrize("name", ["dev_{}.txt", "ted-{}", "train_{}.txt"])
def test_a_stem_before_the_code_is_not_a_language(save, name):
    german, english = save(name.format("de"), "Die Tür\n"), save(name.format("en"), "The door\n")
    for files in (english, german), (german, english):
        assert read(*files, langs="en-de") == [("The door", "Die Tür")]


@pytest.mark.parametrize(
    "titles", [("src_lang", "tgt_lang"), ("sourceLanguage", "targetLocale"), ("lp",)]
)
def test_rows_that_state_their_languages_are_selected(save, capsys, titles):
    rows = [("Ahoj.", "Hallo.", "cs", "de_DE"), ("Hi.", "Hallo.", "en", "de_DE")]
    rows += [(*pair, "en", "ja_JP") for pair in SENTENCES]
    rows = rows if len(titles) == 2 else [(*row[:2], "-".join(row[2:])) for row in rows]
    header = ("src_text", "ref", *titles)
    records = [dict(zip(header, row, strict=True)) for row in rows]
    for path in save("a.tsv", as_table([header, *rows])), save("a.jsonl", as_json_lines(records)):
        assert list(corpus(path).rows()) == read(path, columns="src_text,ref") == SENTENCES
        assert "left out 2 lines in other directions" in capsys.readouterr().err
        assert read(path, langs="ja-en") == TURNED
        with pytest.raises(LlmmtError, match="no en-fr pairs, only cs to de_DE, "):
            read(path, langs="en-fr")


def test_a_header_of_other_languages_is_not_a_pair(save):
    with pytest.raises(LlmmtError, match="looks like a header"):
        read(save("a.tsv", as_table([("de", "fr"), *SENTENCES])))


@pytest.mark.parametrize(
    "names",
    [("a.src", "a.tgt"), ("a.sl", "a.tl"), ("a.en", "a.mt"), ("a.in", "a.out"), ("a.tk", "b.tk")],
)
def test_suffixes_of_roles_are_not_languages(save, names):
    files = [save(name, as_table([pair[n]] for pair in SENTENCES)) for n, name in enumerate(names)]
    assert read(*files) == SENTENCES


@pytest.mark.parametrize("name", ["pairs.tsv", "pairs.jsonl", "pairs.csv.gz"])
def test_a_manifest_says_the_languages_of_its_corpus(tmp_path, name):
    path = tmp_path / name
    llmmt.gather(SENTENCES, langs="en-ja", out=path)
    assert read(path, langs="eng-jpn", encoding="cp932") == SENTENCES
    assert read(path, langs="jpn_Jpan-eng_Latn") == TURNED
    with pytest.raises(LlmmtError, match="holds en-ja pairs, not en-ko"):
        read(path, langs="en-ko")
    assert read(path, langs="en-ko", columns="1,2") == SENTENCES


def test_manifests_say_the_languages_of_aligned_files(tmp_path):
    for side in "source", "target":
        llmmt.side(SENTENCES, langs="en-ja", side=side, out=tmp_path / side)
    assert read(tmp_path / "target", tmp_path / "source") == SENTENCES
    with pytest.raises(LlmmtError, match="target is marked as ja"):
        read(tmp_path / "source", tmp_path / "target", langs="en-ko")


@pytest.mark.parametrize("name", ["a.{}.tc", "{}.txt", "{}.devtest", "a.{}.bpe.txt"])
def test_the_code_need_not_end_the_name(save, name):
    sides = zip(["jpn_Jpan", "eng_Latn"], zip(*TURNED, strict=True), strict=True)
    assert read(*(save(name.format(code), "\n".join(lines)) for code, lines in sides)) == SENTENCES
