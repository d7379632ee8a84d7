"""Variants, late test sets, the growing report, the dry run's states, and `status`."""

import json

import pytest

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.train.worker import Worker
from tests.recipe.runs import redone, written

ONE = "systems={mono: null}"


def states(run, *overrides):
    return {step["out"]: step["state"] for step in run(*overrides, dry_run=True).steps}


def test_a_variant_lives_beside_the_finished_model(run, tmp_path):
    out = tmp_path / "out"
    run(ONE, "sft.method=full")
    first = written(out)
    run(ONE, "sft.method=lora")
    second = written(out)
    assert redone(first, second) == ["sft/mono.lora"]
    run(ONE, "sft.method=full")
    assert written(out) == second

    longer = states(run, ONE, "sft.method=full", "pretrain.max_steps=3")
    assert [name for name, state in longer.items() if state != "done"] == [
        "pretrain/mono.max_steps-3",
        "sft/mono.variant",
        "report",
    ]
    run(ONE, "sft.method=lora", redo="sft")
    assert redone(second, written(out)) == ["sft/mono.lora"]


def test_changed_data_is_stale_in_the_dry_run_and_refused_in_the_real_one(run, pairs, tmp_path):
    assert set(states(run, ONE, "sft=null").values()) == {"to do"}
    run(ONE, "sft=null")
    trained = written(tmp_path / "out/pretrain")
    found = states(run, ONE, "sft=null", "pack.seed=5")
    assert (found["data/train.tsv"], found["rows/train.en-ja"]) == ("done", "stale")
    with pytest.raises(llmmt.LlmmtError, match=r"pretrain/mono: .*contents of data changed"):
        run(ONE, "sft=null", "pack.seed=5")
    assert states(run, ONE, "sft=null", "pack.seed=5")["pretrain/mono"] == "refused"
    assert written(tmp_path / "out/pretrain") == trained


def test_a_late_test_set_keeps_the_models_and_loses_its_seen_sentences(run, pairs, tmp_path):
    run(ONE)
    before = written(tmp_path / "out")
    write_pairs(tmp_path / "late.tsv", added := [*pairs[10:13], *pairs[380:384]])
    (tmp_path / "old").mkdir()
    (tmp_path / "old/late.en-ja.txt").write_text("".join(f"{pair.target}\n" for pair in added))
    outcome = run(ONE, "tests.late=late.tsv", "systems.old={kind: given, given: old}")
    assert all("late-tests" in name for name in redone(before, written(tmp_path / "out")))
    late = [x for x in outcome.results if (x.test_set, x.langs) == ("late", "en-ja")]
    assert {x.system: x.runs[0].checks.lines for x in late} == {"mono": 4, "old": 4}
    assert any("3 of 7" in note for note in outcome.notes)


def test_directions_limit_the_evaluation(run):
    outcome = run("systems={mono: {pretrain: null, sft: null}}", "directions=ja-en")
    assert (outcome.directions, outcome.missing) == (["ja-en"], [])


def test_the_baseline_comes_first_and_a_stopped_run_shows_how_far_it_is(run, tmp_path, monkeypatch):
    out, learn, seen = tmp_path / "out", Worker.learn, []

    def watched(worker, *arguments):
        if (out / "sft/mono.partial/checkpoints/step-2").exists():
            seen.append(llmmt.status(out))
            raise KeyboardInterrupt
        return learn(worker, *arguments)

    changes = ["pretrain=null", "systems={mono: {sft: {max_steps: 9, save_every: 2}}, mix: null}"]
    with monkeypatch.context() as stopping:
        stopping.setattr(Worker, "learn", watched)
        with pytest.raises(KeyboardInterrupt):
            run(*changes, "baseline=mix")
    assert json.loads((out / "report/report.json").read_bytes())["systems"] == ["mix"]

    running, stopped = ({x.out: x for x in status.steps} for status in (*seen, llmmt.status(out)))
    assert (running["sft/mix"].state, running["sft/mono"].state) == ("done", "running")
    last = stopped["sft/mono"]
    assert (last.state, last.updates) == ("stopped", 9)
    assert last.update in (2, 4, 6, 8)
    assert min(last.loss, last.tokens_per_second, last.seconds_left) > 0
    assert "stopped: KeyboardInterrupt" in str(llmmt.status(out))
    assert "dev loss" in (out / "run.log").read_text()
    assert states(run, *changes)["sft/mono"] == "resumes"
    assert states(run, *changes, "sft.seed=2")["sft/mono"] == "refused"


def test_a_quality_curve_tunes_and_scores_each_snapshot(run, tmp_path):
    pretraining = "pretrain={max_steps: 4, batch_size: 4, snapshot_every: 2}"
    outcome = run(ONE, pretraining, "quality_curve=true", "directions=en-ja")
    assert outcome.systems == ["mono", "mono.step-2"]
    tokens = json.loads((tmp_path / "out/pretrain/mono/manifest.json").read_text())["results"][
        "tokens"
    ]
    assert outcome.curves == {"mono": {"mono.step-2": tokens // 2, "mono": tokens}}
    tuned = json.loads((tmp_path / "out/sft/mono.step-2/manifest.json").read_text())
    assert tuned["settings"]["model"].endswith("pretrain/mono/snapshots/step-2")
