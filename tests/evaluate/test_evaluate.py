import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev

import pytest
import sacrebleu

import llmmt
from llmmt import LlmmtError
from llmmt.cli.main import main
from llmmt.metrics.scorer import Scorer
from llmmt.stages.evaluate.folder import ReportFolder
from tests.evaluate.world import write_lines
from tests.helpers import DATA, ROOT, needs_data
from tests.metrics import wmt22


def result(evaluation, system, test_set="news"):
    key = (system, test_set, "en-ja")
    return next((x for x in evaluation.results if (x.system, x.test_set, x.langs) == key), None)


def chrf(world, name, test_set="news", langs="en-ja"):
    file = world.folder / "systems" / name / f"{test_set}.{langs}.txt"
    outputs = file.read_text(encoding="utf-8").splitlines()
    return sacrebleu.corpus_chrf(outputs, [world.references[test_set, langs]]).score


def test_scores_are_sacrebleus_and_a_loss_is_no_win(world):
    found = world.evaluate(
        {"new": world.system("new", 0.1, chat=1), "base": world.system("base", 0.5)}
    )
    assert len(found.results) == 8
    for x in found.results:
        assert x.score == pytest.approx(chrf(world, x.system, x.test_set, x.langs))
    assert [str(x) for x in found.summary] == [
        "wins on 2 of 3 sets (2 after Holm), loses on 1 (1 after Holm)",
        "better",
    ]
    assert str(found.summary[0]) in str(found)
    assert world.references["news", "ja-en"][0] in found.sample_text(1)


def test_holm_corrects_over_the_systems_and_sets_of_a_direction(world):
    shares = {"base": 0.5, "a": 0.35, "b": 0.4, "c": 0.65}
    found = world.evaluate({name: world.system(name, x) for name, x in shares.items()})
    for langs, size in {"en-ja": 9, "ja-en": 3}.items():
        family = [x for x in found.results if x.langs == langs and x.system != "base"]
        floor = 0
        for rank, x in enumerate(sorted(family, key=lambda x: x.p_value)):
            floor = max(floor, min(1, (size - rank) * x.p_value))
            assert x.holm_p_value == pytest.approx(floor)
            assert x.holm_verdict == (x.verdict if floor < 0.05 else "tie")
    assert any(x.verdict != x.holm_verdict for x in found.results)


def test_too_few_resamples_for_holm_are_pointed_out(world):
    systems = {name: world.system(name, 0.5) for name in ("base", "a", "b")}
    assert "none of 6 tests can pass" in str(world.evaluate(systems, resamples=100))
    assert not world.evaluate(systems, resamples=200).notes


def test_runs_are_paired_by_suffix_and_all_must_agree(world):
    shares = {"base@1": 0.5, "base@2": 0.55, "good@1": 0.05, "good@2": 0.2, "lone": 0.1}
    shares |= {"lucky@1": 0, "lucky@2": 0.55, "wild@1": 0, "wild@2": 1}
    found = world.evaluate({name: world.system(name, x) for name, x in shares.items()})
    good, scores = result(found, "good"), [chrf(world, f"good@{n}") for n in (1, 2)]
    assert (good.score, good.spread) == pytest.approx((fmean(scores), stdev(scores)))
    assert [(x.system, x.baseline) for x in good.runs] == [
        ("good@1", "base@1"),
        ("good@2", "base@2"),
    ]
    assert [x.baseline for x in result(found, "lone").runs] == ["base@1", "base@2"]
    assert [x.verdict for x in result(found, "wild").runs] == ["better", "worse"]
    verdicts = [result(found, name).verdict for name in ("good", "lone", "lucky", "wild")]
    assert verdicts == ["better", "better", "tie", "tie"]
    assert result(found, "base").verdict is None


def test_whatever_is_missing_is_named_in_every_form(world):
    systems = {name: world.system(name, 0.3) for name in ("base", "new@1", "new@2")}
    (systems["new@2"] / "talks.en-ja.txt").unlink()
    (systems["base"] / "chat.en-ja.txt").unlink()
    systems["half:ja-en"] = systems["base"] / "news.ja-en.txt"
    world.suite |= {"aspec:en-ja": "aspec", "lost:en-ja": world.folder / "lost.tsv"}
    found = world.evaluate(systems)
    assert {(x.system, x.test_set, x.langs) for x in found.missing} == {
        (None, "aspec", "en-ja"),
        (None, "lost", "en-ja"),
        ("base", "chat", "en-ja"),
        ("new@2", "talks", "en-ja"),
        ("half", None, "en-ja"),
    }
    assert result(found, "new", "talks") is None
    assert result(found, "new", "chat").verdict is None
    assert "on 1 set, not tested on 4 more" in str(found)
    for text in [str(found), *(x.read_text("utf-8") for x in world.out.glob("report.*"))]:
        assert all(x in text for x in ("jipsti.jst.go.jp", "lost.tsv", "talks.en-ja.txt"))


def test_only_new_or_changed_outputs_are_scored(world, monkeypatch):
    systems = {"base": world.system("base", 0.5), "a": world.system("a", 0.4)}
    world.evaluate(systems)
    scored, compare = [], Scorer.compare
    monkeypatch.setattr(Scorer, "compare", lambda *x: scored.append(set(x[4])) or compare(*x))
    systems["b"] = world.system("b", 0.45)
    grown = world.evaluate(systems)
    assert scored == [{"base", "b"}] * 4
    assert grown.results == world.evaluate(systems, out=world.folder / "fresh").results
    world.system("base", 0.9)
    changed = result(world.evaluate(systems), "a")
    assert changed.difference == pytest.approx(chrf(world, "a") - chrf(world, "base"))
    assert "seed:7" in result(world.evaluate(systems, seed=7), "a").signature


@pytest.mark.parametrize("earlier_job", [False, True])
def test_a_foreign_or_edited_file_is_not_replaced_unasked(world, earlier_job):
    systems = {"base": world.system("base", 0.5)}
    if earlier_job:
        world.evaluate(systems)
    mine = [write_lines(world.out / name, ["mine"]) for name in ("report.tex", "notes.md")]
    with pytest.raises(LlmmtError, match=r"report\.tex exists"):
        world.evaluate(systems)
    assert mine[0].read_text() == "mine\n"
    world.evaluate(systems, overwrite=True)
    assert [file.read_text() == "mine\n" for file in mine] == [False, True]


def test_two_jobs_do_not_share_a_folder(world):
    with ReportFolder.held(world.out, False), pytest.raises(LlmmtError, match="Another job"):
        world.evaluate({"base": world.system("base", 0.5)})


@pytest.mark.parametrize(
    ("systems", "message"),
    [
        ("bose=good", "Did you mean 'bose'"),
        ("base=good/news.en-ja.txt", "would have to serve 4 sets"),
        ("base=absent.txt", "no such file"),
        ("base=.", "has nothing for any set"),
        ("base=", "name a model or outputs"),
        ("base:ja-en=short.txt", "has 1 lines but news ja-en has 80"),
        ("base:en-de=good", "no en-de set"),
        ("base=good base@1=good", "with and without @"),
        ("base@=good", "cannot name a system"),
    ],
)
def test_a_faulty_system_is_explained(world, monkeypatch, systems, message):
    monkeypatch.chdir(world.system("good", 0).parent)
    write_lines(world.folder / "systems" / "short.txt", ["One line."])
    with pytest.raises(LlmmtError, match=message):
        world.evaluate(systems.split())


def words(world):
    suite = world.folder / "suite.yaml"
    suite.write_text(json.dumps(world.suite, default=str))
    base, a, b = (f"{name}={world.system(name, 0.4)}" for name in ("base", "a", "b"))
    return [base, a, "--system", b, "--suite", str(suite), "--metrics", "chrf"]


def test_the_command_prints_what_it_saves_as_json(world, capsys):
    main(["evaluate", "--system", *words(world), "--out", str(world.out), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads((world.out / "report.json").read_bytes())
    assert (printed["systems"], printed["summary"]) == (["base", "a", "b"], [])


def test_the_batch_script_takes_its_first_system_as_baseline_and_needs_no_torch(world):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [ROOT / "eval" / "evaluate.sh", world.out, *words(world)],
        env=os.environ | {"PATH": path, "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert "Against base:" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "transformers"}


@needs_data
def test_wmt22_has_its_published_scores_and_the_failed_submission_is_flagged(tmp_path):
    source, reference, outputs = wmt22.files("ja-en")
    found = llmmt.evaluate(
        suite={"wmt22:ja-en": [source, reference]},
        system=outputs,
        baseline="Online-B",
        metrics="bleu,chrf",
        out=tmp_path,
    )
    with (DATA / "wmt22" / "scores" / "automatic-scores.tsv").open() as file:
        rows = [row for row in csv.reader(file, delimiter="\t") if row[0] == "ja-en"]
    published = {
        (row[1], row[4].partition("-")[0]): float(row[5]) for row in rows if row[4] != "COMET-A"
    }
    for x in found.results:
        assert x.score == pytest.approx(published[x.system, x.metric], abs=1e-4)
    verdicts = {x.system: x.verdict for x in found.results if x.metric == "bleu" and x.verdict}
    assert verdicts == {"NT5": "better", "DLUT": "tie", "KYB": "worse", "AIST": "worse"}
    assert "Warnings:\n  AIST on wmt22 ja-en" in str(found)
