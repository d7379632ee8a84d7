import json
import subprocess
import sys

import pytest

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
        ({"encoding": "hex"}, "is no encoding"),
        ({"metrics": "blue"}, "metrics"),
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
