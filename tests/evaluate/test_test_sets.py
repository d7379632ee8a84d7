"""A test set without a suite, several references, and TER."""

import csv

import pytest
import sacrebleu

import llmmt
from llmmt import LlmmtError
from llmmt.cli.main import main
from llmmt.metrics.scorer import Scorer
from tests.evaluate.world import write_lines


@pytest.fixture
def texts(tmp_path, pairs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    english, japanese = map(list, zip(*pairs, strict=True))
    texts = {"talk.ja": japanese[:30], "talk.en": english[:30], "b.en": english[30:60]}
    texts["hyp.txt"] = [*english[:10], *english[40:50], *english[-10:]]
    texts["talk.tsv"] = list(map("\t".join, pairs[:30]))
    for name, lines in texts.items():
        write_lines(tmp_path / name, lines)
    return texts


def evaluate(suite, **options):
    usual = {"system": {"a": "hyp.txt"}, "metrics": "bleu", "resamples": 100, "out": "out"}
    return llmmt.evaluate(suite=suite, **usual | options)


def bleu(texts, *references):
    found = sacrebleu.corpus_bleu(texts["hyp.txt"], [texts[name] for name in references])
    return pytest.approx(found.score)


def test_one_file_two_files_or_pairs_are_a_suite(texts, tmp_path):
    pairs = list(zip(texts["talk.ja"], texts["talk.en"], strict=True))
    table = [f"{n};{en};{ja}\n" for n, (ja, en) in enumerate(pairs)]
    (tmp_path / "talk.csv").write_text("".join(table), "cp932")
    for suite, name, options in [
        ("talk.csv", "talk", {"encoding": "cp932", "columns": "3,2"}),
        (["talk.ja", "talk.en"], "talk", {}),
        (pairs, "test", {}),
    ]:
        (result,) = evaluate(suite, langs="ja-en", **options).results
        assert (result.test_set, result.score) == (name, bleu(texts, "talk.en"))


def test_the_command_takes_a_source_and_its_references(texts, capsys):
    words = "--langs ja-en --system a=hyp.txt --metrics bleu --out out --json"
    main(["evaluate", "--suite", "talk.ja", "talk.en", "b.en", *words.split()])
    assert "nrefs:2" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line",
    [
        "talk:ja-en: [../talk.ja, ../talk.en, ../b.en]",
        "talk: {corpus: [../talk.ja, ../talk.en, ../b.en], langs: ja-en}",
        "talk:ja-en: {corpus: [../talk.ja, ../talk.en], references: ../b.en}",
    ],
)
def test_a_suite_has_several_references(texts, tmp_path, line):
    assert evaluate(["talk.ja", "talk.en"], langs="ja-en").results  # which caches other scores
    (result,) = evaluate(write_lines(tmp_path / "suites/suite.yaml", [line])).results
    assert result.score == bleu(texts, "talk.en", "b.en") != bleu(texts, "talk.en").expected
    with (tmp_path / "out/sentences.csv").open(encoding="utf-8-sig") as file:
        assert [row["reference 2"] for row in csv.DictReader(file)] == texts["b.en"]


def test_further_references_serve_only_their_own_direction(texts):
    suite = {"talk": {"corpus": ["talk.ja", "talk.en"], "references": "b.en"}}
    suite["talk"]["langs"] = "ja-en,en-ja"
    results = evaluate(suite, system={"a:ja-en": "hyp.txt", "a:en-ja": "talk.ja"}).results
    assert [x.signature.split("|")[1] for x in results] == ["nrefs:2", "nrefs:1"]
    (only,) = evaluate(suite, langs="ja-en").results
    assert only.langs == "ja-en"


@pytest.mark.parametrize(
    ("suite", "langs", "message"),
    [
        ("talk.tsv", (), "give its languages: --langs"),
        (["talk.ja", "talk.en"], (), "give the languages"),
        ("talk.tsv", "ja-en", "en-ja"),
        ("absent.tsv", "ja-en", "there is no absent.tsv"),
        (["talk.ja", "talk.en", "short.en"], "ja-en", "short.en has 1 lines but talk ja-en has 30"),
        ("wmt14", "ja-en", "no ja-en set"),
    ],
)
def test_a_faulty_test_set_is_explained(texts, tmp_path, suite, langs, message):
    write_lines(tmp_path / "short.en", ["One line."])
    with pytest.raises(LlmmtError, match=message):
        evaluate(suite, langs=langs)


def test_the_lowest_ter_wins_and_is_marked_best(texts):
    system = {"a": "hyp.txt", "perfect": "talk.en"}
    options = {"langs": "ja-en", "system": system, "baseline": "a", "metrics": "ter"}
    evaluation = evaluate(["talk.ja", "talk.en"], **options)
    (table,), (_, perfect) = evaluation.tables(), evaluation.results
    assert [x.system for x in evaluation.results if table.is_best(x)] == ["perfect"]
    assert (perfect.verdict, perfect.holm_verdict) == ("better", "better")


def test_redo_scores_again(texts, monkeypatch):
    calls, compare = [], Scorer.compare
    monkeypatch.setattr(Scorer, "compare", lambda *x: calls.append(1) or compare(*x))
    for redo, expected in [(False, 1), (False, 1), (True, 2)]:
        evaluate(["talk.ja", "talk.en"], langs="ja-en", redo=redo)
        assert len(calls) == expected
