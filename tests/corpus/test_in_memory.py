"""Lists and data sets from Python, in place of files."""

import datetime

import datasets
import pandas
import pytest

import llmmt
from llmmt.corpus.lines import read_lines
from llmmt.corpus.pairs import write_pairs
from llmmt.corpus.spec import CorpusSpec, TextFiles
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Settings
from tests.corpus.reading import SENTENCES, as_table, read

DAY = datetime.date(2020, 1, 1)


def records(pairs):
    return [{"en": source, "ja": target, "day": DAY} for source, target in pairs]


def data_set(pairs):
    """Selected from a larger one, so that its rows are not those of its table."""
    rows = [{"translation": x} for x in records([("Unwanted.", "不要。"), *pairs[::-1]])]
    return datasets.Dataset.from_list(rows).select(range(len(pairs), 0, -1)).with_format("numpy")


FORMS = {
    "tuples": list,
    "lists": lambda pairs: list(map(list, pairs)),
    "iterator": iter,
    "dicts": records,
    "data set": data_set,
    "data frame": lambda pairs: pandas.DataFrame(records(pairs)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_serves_as_corpus_and_as_held_out_set(tmp_path, form):
    out = tmp_path / "kept.tsv"
    for held_out in form(SENTENCES[:2]), [form(SENTENCES[:1]), form(SENTENCES[1:2])]:
        out.unlink(missing_ok=True)
        llmmt.exclude(form(SENTENCES), held_out=held_out, langs="en-ja", out=out)
        assert out.read_text() == as_table(SENTENCES[2:])


def test_an_output_is_stale_only_if_the_data_changed(tmp_path, capsys):
    out = tmp_path / "ja.txt"
    for pairs, is_fresh in (SENTENCES, False), (SENTENCES, True), (SENTENCES[1:], False):
        llmmt.side(data_set(pairs), langs="en-ja", side="target", out=out)
        assert ("up to date" in capsys.readouterr().err) == is_fresh
        assert out.read_text() == as_table([target] for _, target in pairs)


def test_text_stays_text():
    pairs = [("cat", "猫"), ("Two\tcells\nor lines", "007"), ("null", None), ("a/b", 'C:\\new"')]
    files = CorpusSpec.parse(pairs).corpus
    assert read(*files, encoding="utf-16") == [pairs[0], ("Two cells or lines", "007"), pairs[3]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "it is empty"),
        ([("a b", "あ"), ("c d", "い", "う")], "item 1 is"),
        ([["a.en", "a.ja"], ["b.en", "b.ja"]], "one file or two aligned"),
        (datasets.DatasetDict(train=data_set(SENTENCES)), "splits: train"),
    ],
)
def test_what_is_no_corpus_is_refused(value, message):
    with pytest.raises(LlmmtError, match=message):
        llmmt.cat(value, langs="en-ja")


def test_misspelt_held_out_files_do_not_pass_for_a_pair(tmp_path):
    with pytest.raises(LlmmtError, match=r"tset\.en: no such file"):
        llmmt.exclude(
            SENTENCES, held_out=[("tset.en", "tset.ja")], langs="en-ja", out=tmp_path / "a"
        )


class Texts(Settings):
    files: TextFiles


def test_lists_of_strings_are_told_from_lists_of_paths():
    def texts(value):
        return {x.name: list(read_lines(x)) for x in Texts.parse({"files": value}).files}

    lines = ["One line\nin two.", "", "犬"]
    assert texts(lines) == {"list": ["One line in two.", "", "犬"]}
    assert texts([["a"], ["b.txt"]]) == {"list 1": ["a"], "list 2": ["b.txt"]}
    assert texts({"old": ["a"], "new": ["a"]}) == {"old": ["a"], "new": ["a"]}
    for paths in ["out.de"], ["hyp", "hyp.2"], ["runs/a", "my output.txt"]:
        assert list(map(str, Texts.parse({"files": paths}).files)) == paths


def test_sft_on_lists_trains_as_on_files(tmp_path, pairs, tiny_llama):
    def weights(name, train, dev):
        options = {"langs": "en-ja", "epochs": 1, "batch_size": 8, "precision": "fp32"}
        llmmt.sft(train, dev=dev, model=tiny_llama, out=tmp_path / name, **options)
        return (tmp_path / name / "adapter_model.safetensors").read_bytes()

    train, dev = pairs[:8], pairs[8:12]
    write_pairs(tmp_path / "train.tsv", train)
    write_pairs(tmp_path / "dev.tsv", dev)
    from_files = weights("files", tmp_path / "train.tsv", tmp_path / "dev.tsv")
    assert weights("lists", data_set(train), dev) == from_files
