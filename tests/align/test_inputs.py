"""The corpora and settings that `llmmt align` takes, and those that it refuses."""

import csv
import json
import subprocess
import sys

import pytest

import llmmt
from llmmt.corpus.pairs import Corpus
from llmmt.stages.llm.align.corpora import SourceText, Triples
from llmmt.stages.llm.align.settings import AlignJob
from tests.helpers import ROOT
from tests.train.launching import options

ROWS = [("猫です。", "It is a cat.", "It is a dog."), ("はい。", 'Yes, "sir".', "No.")]


def opened(path, **options):
    job = AlignJob(corpus=path, langs="ja-en", model="unused", out="unused", **options)
    return job._reread(job.open_corpus(), is_main=True)


def write_table(path, rows):
    if path.suffix == ".jsonl":
        lines = [json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:]]
        path.write_text("".join(lines))
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(rows)
    else:
        path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "header", "options"),
    [
        ("a.jsonl", ["source", "chosen", "rejected"], {}),
        ("a.jsonl", ["src", "good", "bad"], {"triples": "src,good,bad"}),
        ("a.csv", ["Source", "Chosen", "Rejected"], {}),
        ("a.tsv", ["ja", "en", "rejected"], {}),
        ("a.tsv", ["source", "chosen", "rejected"], {"triples": "1,2,3"}),
        ("a.csv", ["Japanese", "English", "rejected"], {}),
        ("a.jsonl", ["src", "tgt", "rejected"], {}),
        ("a.tsv", ["ja", "good", "bad"], {"triples": "1,2,3"}),
        ("a.tsv", None, {"triples": "1,2,3"}),
    ],
)
def test_triples_as_people_save_them(tmp_path, name, header, options):
    corpus = opened(write_table(tmp_path / name, [header] * bool(header) + ROWS), **options)
    assert isinstance(corpus, Triples)
    assert [(*pair, rejected) for pair, rejected in corpus.with_rejected()] == ROWS


@pytest.mark.parametrize(
    "records",
    [
        [{"prompt": "猫です。", "chosen": "A cat.", "rejected": "A dog."}],
        [{"ja": "猫です。", "en": "A cat.", "rejected": "A dog."}, {"ja": "はい。", "en": "Yes."}],
    ],
)
def test_rejected_translations_are_never_passed_over(tmp_path, records):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    with pytest.raises(llmmt.LlmmtError, match=r"has rejected translations.*--triples"):
        opened(tmp_path / "a.jsonl")


def test_dev_source_text_serves_only_its_own_direction(few_pairs, sources_file, translator):
    job = {"corpus": few_pairs, "langs": "ja-en", "model": translator, "out": "unused"}
    both = AlignJob(**job, dev=sources_file, directions="ja-en,en-ja")
    assert [list(map(str, directions)) for _, directions in both.corpora(dev=True)] == [["ja-en"]]
    with pytest.raises(llmmt.LlmmtError, match="which is not trained"):
        AlignJob(**job, dev=sources_file, directions="en-ja").corpora(dev=True)


def test_a_format_that_ignores_columns_holds_pairs(tmp_path):
    (tmp_path / "a.po").write_text('msgid "猫です。"\nmsgstr "It is a cat."\n', encoding="utf-8")
    pairs = [row[:2] for row in ROWS]
    llmmt.gather([pairs], langs="ja-en", out=tmp_path / "own.tsv")
    for corpus in (tmp_path / "a.po", tmp_path / "own.tsv", pairs):
        assert type(opened(corpus)) is Corpus


@pytest.mark.parametrize(
    ("text", "is_source_text"),
    [
        ("猫です、 と言った。\n\nはい,\tそうです。\nいいえ。\n", True),
        ("猫です。\tIt is a cat.\n", False),
        ("ja;en\n猫です。;It is a cat.\n", False),
        ("猫です。 ||| It is a cat.\n", False),
    ],
)
def test_only_a_file_with_one_column_is_source_text(tmp_path, text, is_source_text):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert isinstance(opened(tmp_path / "a.txt"), SourceText) == is_source_text


@pytest.fixture
def sources_file(tmp_path, ja_en):
    (tmp_path / "sources.txt").write_text("".join(f"{x}\n" for x, _ in ja_en), encoding="utf-8")
    return tmp_path / "sources.txt"


@pytest.fixture
def no_reference(tmp_path):
    code = "def f(outputs, references=None):\n    assert references is None\n"
    (tmp_path / "qe.py").write_text(f"{code}    return [len(x) / 100 for x in outputs]\n")
    return f"{tmp_path / 'qe.py'}:f"


@pytest.mark.parametrize("method", ["grpo", "dpo"])
def test_source_text_is_enough_for_a_reward_that_needs_no_reference(
    align, sources_file, no_reference, method
):
    results = align(sources_file, reward=no_reference, method=method)
    assert (results["examples ja-en"], results["dev_examples"]) == (380, 10)
    assert results["reward"] > 0.2


def test_triples_that_teach_nothing_are_counted(align, triples, tmp_path):
    (a, b, _), long = triples[0], "word " * 300
    rows = [("source", "chosen", "rejected"), *triples, (a, b, b), (a, b, ""), (a, b, long)]
    results = align(write_table(tmp_path / "a.tsv", rows), method="dpo")
    assert [results[x] for x in ("triples", "tied", "empty_side", "too_long")] == [7, 1, 1, 1]
    assert results["details"]["optimised_on"] == []


@pytest.mark.parametrize(
    ("corpus", "changes", "message"),
    [
        ("pairs", {"method": "lora"}, "give lora as --tune"),
        ("pairs", {"sft_weight": 1}, "grpo has no chosen translations"),
        ("pairs", {"method": "dpo", "beta": 0}, "learns no preference at 0"),
        ("pairs", {"samples": 1}, "samples: .* 2"),
        ("pairs", {"method": "dpo", "triples": "1,2"}, "three numbers"),
        ("pairs", {"method": "dpo", "triples": "1,2,3"}, "has 2 columns"),
        ("pairs", {"method": "cpo", "temperature": 1e-6, "rank_reference": False}, "nothing to"),
        ("pairs", {"dev_metrics": "bleu"}, "Give a --dev set of pairs"),
        ("bare", {"method": "cpo"}, "--triples 1,2,3"),
        ("triples", {"method": "cpo", "directions": "en-ja"}, "teach only ja-en"),
        ("sources", {}, "the reward needs references"),
        ("sources", {"reward": None, "select": "bleu"}, "Give a --dev set of pairs"),
        ("sources", {"reward": None, "langs": "en-ja"}, "does not look like en"),
    ],
)
def test_refusals(
    align,
    few_pairs,
    triples,
    triples_file,
    sources_file,
    no_reference,
    tmp_path,
    corpus,
    changes,
    message,
):
    files = {"pairs": few_pairs, "triples": triples_file, "sources": sources_file}
    files["bare"] = write_table(tmp_path / "bare.tsv", triples)
    with pytest.raises(llmmt.LlmmtError, match=message):
        align(files[corpus], **changes | ({"reward": no_reference} if "reward" in changes else {}))
    assert not list(tmp_path.glob("out*"))


def test_the_launcher_script_runs_the_command(translator, few_pairs, tmp_path):
    job = {"langs": "ja-en", "model": translator, "out": tmp_path / "out", "reward": "chrf"}
    words = [sys.executable, ROOT / "launch/align.py", few_pairs, *options(job)]
    done = subprocess.run([*words, "--triples", "1,2,3"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("llmmt align: error: ")
    assert "has 2 columns" in done.stderr
