"""Finding the two sides among metadata, ids and rival columns."""

import json
import re
import shlex

import pyarrow
import pytest
from pyarrow import parquet

from llmmt.runtime.errors import LlmmtError
from tests.corpus.reading import SENTENCES, as_json_lines, as_table, read

NUMBERED = list(enumerate(SENTENCES, 1))
RECORDS = [{"en": source, "ja": target} for source, target in SENTENCES]
TERMS = [{"en": "river", "ja": "川"}, {"en": "key", "ja": "鍵"}] * 2


def offered(path, **options):
    """Every --columns that the refusal of `path` suggests."""
    with pytest.raises(LlmmtError) as refusal:
        read(path, **options)
    found = re.findall(r"--columns ('[^']+'|\S*[^\s.])", str(refusal.value))
    return [shlex.split(columns)[0] for columns in found]


METADATA = {
    "addresses": lambda n: {"page": {"en": f"https://a.example/{n}", "ja": f"www.b.example/{n}"}},
    "ids": lambda n: {"ids": {"en": f"e-{n}", "ja": f"j-{n}"}},
    "lengths": lambda n: {"chars": {"source": 10 + n, "target": n}},
    "constants": lambda n: {"site": {"en": "My blog", "ja": "私のブログ"}},
    "language names": lambda n: {"languages": {"en": "English", "ja": "日本語"}},
}


@pytest.mark.parametrize("columns", [None, "en,ja"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", METADATA)
def test_metadata_never_beats_the_sentences(save, tmp_path, kind, nested, columns):
    records = [
        METADATA[kind](n) | ({"translation": x} if nested else x) for n, x in enumerate(RECORDS)
    ]
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    for path in save("a.jsonl", as_json_lines(records)), tmp_path / "a.parquet":
        assert read(path, columns=columns) == SENTENCES


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"src": "eng_Latn", "tgt": "jpn_Jpan", "data": {"rows": RECORDS}}),
        json.dumps({"header": {"en": "English", "ja": "Japanese"}, "rows": RECORDS}, indent=1),
        as_json_lines([{"en": "English", "ja": "Japanese"}, *RECORDS]),
    ],
)
def test_a_header_object_is_not_a_pair(save, text):
    assert read(save("a.json", text)) == SENTENCES


@pytest.mark.parametrize("glossary", [lambda term: term, lambda term: [term]])
def test_competing_objects_are_named_and_columns_settles_it(save, glossary):
    records = [{"terms": glossary(term)} | x for term, x in zip(TERMS, RECORDS, strict=True)]
    path = save("a.jsonl", as_json_lines(records))
    assert offered(path) == ["terms.en,terms.ja", "en,ja"]
    assert read(path, columns="en,ja") == SENTENCES
    assert read(path, columns="terms.en,terms.ja") == [tuple(x.values()) for x in TERMS]


@pytest.mark.parametrize(
    "document",
    [
        {"train": RECORDS[:2], "test": RECORDS[2:]},
        {f"line {n}": record for n, record in enumerate(RECORDS)},
    ],
)
def test_several_lists_or_keyed_records_are_joined_only_on_request(save, document):
    path = save("a.json", json.dumps(document))
    first, *_, every = offered(path)
    assert read(path, columns=first)[0] == SENTENCES[0]
    assert (every, read(path, columns=every)) == ("*.en,*.ja", SENTENCES)


def test_dotted_paths(save, tmp_path):
    nested = [{"in": {"body": s}, "out": {"human": {"body": t}}} for s, t in SENTENCES]
    nested.insert(1, {"in": {"body": "No reference."}, "out": {}})
    parquet.write_table(pyarrow.Table.from_pylist(nested), tmp_path / "a.parquet")
    for path in save("a.jsonl", as_json_lines(nested)), tmp_path / "a.parquet":
        assert offered(path) == ["in.body,out.human.body"]
        assert read(path, columns="in.body,out.human.body") == SENTENCES
    chats = [{"messages": [{"content": side} for side in pair]} for pair in SENTENCES]
    path = save("b.jsonl", as_json_lines(chats))
    assert read(path, columns="messages.0.content,messages.1.content") == SENTENCES
    path = save("c.jsonl", as_json_lines({"a.b": s, "refs": [t, "別訳"]} for s, t in SENTENCES))
    assert read(path, columns="a.b,refs.0") == SENTENCES
    assert read(save("d.jsonl", as_json_lines(RECORDS)), columns="2,1")[0] == SENTENCES[0][::-1]


@pytest.mark.parametrize(
    ("langs", "header", "extra"),
    [
        ("en-ja", ("Sentence", "Translation", "Source"), lambda n: "Tatoeba"),
        ("en-ja", ("text", "target", "src"), lambda n: f"https://a.example/{n}"),
        ("en-ja", ("source", "target", "ref"), lambda n: f"doc-{n}"),
        ("en-id", ("English", "Indonesian", "ID"), lambda n: n),
        ("en-no", ("en", "Norwegian", "no"), lambda n: f"S{n:03}"),
    ],
)
def test_a_rival_title_over_metadata_is_passed_over(save, langs, header, extra):
    rows = [header, *((*pair, extra(n)) for n, pair in NUMBERED)]
    assert read(save("a.csv", as_table(rows, ",")), langs=langs) == SENTENCES
    records = [dict(zip(header, row, strict=True)) for row in rows[1:]]
    assert read(save("a.jsonl", as_json_lines(records)), langs=langs) == SENTENCES


@pytest.mark.parametrize(
    ("header", "extra", "columns"),
    [
        (("text", "translation", "source"), ["news", "a blog", "law", "TED"], "text,translation"),
        (("body", "translation", "source"), ["news", "blogs"] * 2, "body,translation"),
        (("en", "translation", "source"), ["news", "a blog", "law", "TED"], "en,translation"),
        (("en", "nihongo", "ja"), ["7", "8", "9", "10"], "en,nihongo"),
    ],
)
def test_a_column_that_may_be_provenance_is_refused(save, header, extra, columns):
    rows = [(f"{s} {n}", f"{t} {n}", extra[n % 4]) for n in range(8) for s, t in [SENTENCES[n % 4]]]
    path = save("a.tsv", as_table([header, *rows]))
    assert offered(path) == [columns]
    assert read(path, columns=columns) == [row[:2] for row in rows]


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ([], lambda n, s, t: (s, t, 0.5 + n, "web"), "1,2"),
        ([], lambda n, s, t: (f"j{n}", t, f"e{n}", s, f"http://a.example/{n}"), "4,2"),
        ([("idx", "my input", "output")], lambda n, s, t: (n, s, t), "my input,output"),
    ],
)
def test_the_suggested_columns_are_the_sentences(save, header, row, columns):
    path = save("a.tsv", as_table([*header, *(row(n, *pair) for n, pair in NUMBERED)]))
    assert offered(path) == [columns]
    assert read(path, columns=columns) == SENTENCES


@pytest.mark.parametrize("titles", [("en", "ja"), ("src", "ref"), ("source", "translation")])
@pytest.mark.parametrize("repeats", [5, 16, 200])
def test_sentences_may_recur_once_for_each_system(save, titles, repeats):
    rows = [(s, t, f"{t} take {n}") for s, t in SENTENCES for n in range(repeats)]
    records = [dict(zip((*titles, "mt"), row, strict=True)) for row in rows]
    table = as_table([(*titles, "mt"), *rows])
    for path in save("a.tsv", table), save("a.jsonl", as_json_lines(records)):
        assert read(path) == [row[:2] for row in rows]


def test_columns_titled_by_language_may_begin_with_terms_or_numbers(save):
    for start in [("bank", f"訳 {n}") for n in range(40)], [(str(n), str(n)) for n in range(40)]:
        rows = [(*pair, f"note {n}") for n, pair in enumerate(start + SENTENCES)]
        assert read(save("a.tsv", as_table([("en", "ja", "note"), *rows]))) == start + SENTENCES


@pytest.mark.parametrize("title", ["body", "sentence"])
def test_a_source_of_varied_titles_is_not_taken_for_the_text(save, title):
    rows = [(f"Book {n + 10}", "Go on. " * n, "進め。" * n) for n in range(1, 13)]
    path = save("a.tsv", as_table([("source", title, "translation"), *rows]))
    assert offered(path) == [f"{title},translation"]
    path = save("b.tsv", as_table([("note", "source", "translation"), *rows]))
    assert read(path) == [(source.strip(), target) for _, source, target in rows]


def test_a_number_can_be_a_title(save):
    path = save("a.tsv", as_table([("note", "2023", "2024"), *(("", *x) for x in SENTENCES)]))
    assert read(path, columns=[2023, 2024]) == SENTENCES


@pytest.mark.parametrize("header", [[], [("key", "words", "more")]])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (lambda n: n, "only numbers"),
        (lambda n: f"https://a.example/{n}", "only numbers, ids or addresses"),
        (lambda n: f"menu.item_{n}", "only numbers, ids"),
        (lambda n: "web crawl", "'web crawl' on every line"),
    ],
)
def test_a_side_without_text_is_refused_even_if_named(save, header, cell, message):
    path = save("a.tsv", as_table([*header, *((cell(n), *pair) for n, pair in NUMBERED)]))
    with pytest.raises(LlmmtError, match=f"source side holds .*{message}"):
        read(path, columns="1,3")


def test_a_sorted_corpus_may_begin_with_numbers_and_repeats(save):
    for start in (
        [(str(n), str(n)) for n in range(20_000)],
        [("Go.", f"行け{n}") for n in range(20_000)],
    ):
        assert read(save("a.tsv", as_table(start + SENTENCES))) == start + SENTENCES
