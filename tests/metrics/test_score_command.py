import json
import subprocess
import sys

import pytest
from sacrebleu import BLEU, CHRF, TER

import llmmt
from llmmt.cli.main import main


@pytest.fixture
def files(tmp_path, pairs, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources, references = zip(*pairs[:40], strict=True)
    contents = {"src": sources, "ref": references, "good": references, "base": references[::-1]}
    for name, lines in (contents | {"short": references[1:], "empty": []}).items():
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return {"langs": "en-ja", "source": "src", "reference": "ref", "metrics": "bleu,chrf"}


def words(files):
    return ["score", "good", "--baseline", "base", *(f"--{k}={v}" for k, v in files.items())]


def test_json_without_importing_torch(files):
    program = f"import sys, llmmt.cli.main as m; m.main({[*words(files), '--json']})"
    program += "; assert 'torch' not in sys.modules"
    scores = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert [(x["system"], x["metric"], x["verdict"]) for x in scores] == [
        ("base", "bleu", None),
        ("base", "chrf", None),
        ("good", "bleu", "better"),
        ("good", "chrf", "better"),
    ]
    assert scores[2]["score"] == 100
    assert scores[2]["p_value"] < 0.05
    assert scores[2]["signature"].startswith("BLEU|nrefs:1|case:mixed|eff:no|tok:ja-mecab")


def test_table(files, capsys):
    main(words(files))
    assert "100.00 ±0.00 ▲ p=0.001 (0.001)" in capsys.readouterr().out


def test_a_baseline_among_the_systems_is_scored_once(files, tmp_path):
    scores = llmmt.score(["base", "good"], baseline=tmp_path / "base", **files)
    assert [score.system for score in scores] == ["base", "base", "good", "good"]


def test_only_lf_ends_a_line(files, tmp_path):
    text = (tmp_path / "good").read_text().replace("は", "\rは\u2028").replace("\n", "\r\n")
    (tmp_path / "odd").write_bytes(text.encode("utf-8-sig"))
    assert llmmt.score("odd", **files)[1].score == 100


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hyp": "short"}, "short has 39 lines but ref has 40"),
        ({"source": "short"}, "short has 39 lines"),
        ({"hyp": "absent"}, "no such file"),
        ({"reference": "empty"}, "empty is empty"),
        ({"langs": "ja-en"}, "look like en-ja"),
        ({"langs": "en-de"}, "looks like Japanese or Chinese"),
        ({"reference": []}, "give --reference"),
        ({"test_set": ["src", "ref"]}, "leave out --source"),
        ({"test_set": ["ref", "src"], "source": None}, "ja-en"),
        ({"encoding": "hex"}, "is no encoding"),
        ({"metrics": "blue"}, "metrics"),
        ({"reference": ["ref", "short"]}, "short has 39 lines but ref has 40"),
        ({"metrics": "comet", "source": None}, "COMET reads the source"),
        ({"metrics": "comet", "comet_model": "."}, "not a COMET model"),
    ],
)
def test_bad_input(files, changes, message):
    with pytest.raises(llmmt.LlmmtError, match=message):
        llmmt.score(**{"hyp": "good"} | files | changes)


@pytest.mark.parametrize("name", ["good", "ref", "src"])
def test_blank_lines_after_the_end_change_nothing(files, tmp_path, name):
    before = llmmt.score("good", **files)
    (tmp_path / name).write_text((tmp_path / name).read_text() + "\n  \n")
    assert llmmt.score("good", **files) == before


def test_swapped_languages_of_one_script_are_noticed(files, tmp_path):
    (tmp_path / "ref").write_text("Wir sind heute nicht zu Hause.\n" * 40)
    with pytest.raises(llmmt.LlmmtError, match="look like en-de"):
        llmmt.score("good", **files | {"langs": "de-en"})


@pytest.mark.parametrize("given", [["a", "b"], ["a", "--reference", "b"]])
def test_several_references_and_no_source(files, pairs, tmp_path, capsys, given):
    lines = [pair.source for pair in pairs]
    texts = {"a": lines[:40], "b": lines[40:80], "hyp": [*lines[:10], *lines[50:70], *lines[-10:]]}
    for name, text in texts.items():
        (tmp_path / name).write_text("\n".join(text))
    metrics = "--metrics=bleu,chrf,chrf++,ter"
    main(["score", "hyp", "--langs=ja-en", "--reference", *given, metrics, "--json"])
    scores = json.loads(capsys.readouterr().out)
    for found, metric in zip(scores, [BLEU(), CHRF(), CHRF(word_order=2), TER()], strict=True):
        expected = metric.corpus_score(texts["hyp"], [texts["a"], texts["b"]])
        assert found["score"] == pytest.approx(expected.score, abs=1e-9)
        assert found["signature"].startswith(f"{expected.name}|{metric.get_signature()}|")
        assert found["checks"]["copied"] is None


def test_without_a_source_the_default_metrics_are_those_that_need_none(files, capsys):
    main(["score", "good", "--langs=en-ja", "--reference=ref"])
    assert capsys.readouterr().out.split()[:3] == ["system", "BLEU", "chrF"]


@pytest.mark.parametrize("test", ["bootstrap", "sacrebleu-bs"])
def test_a_lower_ter_is_better(files, test):
    _, good = llmmt.score("good", baseline="base", **files | {"metrics": "ter", "test": test})
    assert (good.score, good.verdict) == (0, "better")
    assert good.difference < 0


@pytest.mark.parametrize("encoding", ["cp932", "utf-16", "euc_jp", "iso2022_jp"])
def test_the_encoding_leaves_utf8_translations_alone(files, tmp_path, encoding):
    for name in ("src", "ref", "base"):
        (tmp_path / name).write_bytes((tmp_path / name).read_text().encode(encoding))
    scores = llmmt.score(["good", "ref"], encoding=encoding, **files)
    assert [score.score for score in scores] == pytest.approx([100] * 4)


def test_lists_and_a_data_sets_columns_score_as_files_do(files, pairs):
    from datasets import Dataset

    data = Dataset.from_list([pair._asdict() for pair in pairs[:40]])
    given = {"source": data["source"], "reference": data["target"]}
    references = list(data["target"])
    found = llmmt.score({"good": references}, baseline=references[::-1], **files | given)
    expected = llmmt.score("good", baseline="base", **files)
    assert [(x.score, x.p_value) for x in found] == [(x.score, x.p_value) for x in expected]
    assert [x.system for x in found] == ["baseline", "baseline", "good", "good"]
    whole = {"source": None, "reference": [], "test_set": data}
    assert llmmt.score("good", baseline="base", **files | whole) == expected
