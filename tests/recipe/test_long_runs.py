"""Variants, late test sets, the growing report, the dry run's states, and `status`."""

import json
import shutil

import pytest

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.train.worker import Worker
from tests.recipe.runs import redone, written

ONE = "systems={mono: null}"


def states(run, *overrides, **named):
    return {step["out"]: step["state"] for step in run(*overrides, dry_run=True, **named).steps}


def seconds(dry_run):
    return {step["out"]: step["seconds"] for step in dry_run.steps}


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
            assert states(run, *changes)["sft/mono"] == "running"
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
    whole = llmmt.run("recipe.yaml", [*changes, "baseline=mix"], out="empty", dry_run=True)
    left = seconds(run(*changes, dry_run=True))["sft/mono"] / seconds(whole)["sft/mono"]
    assert left == pytest.approx(1 - last.update / 9, rel=0.05)
    assert states(run, *changes, "sft.seed=2")["sft/mono"] == "refused"
    assert states(run, *changes, redo="sft/mono")["sft/mono"] == "refused"


def test_a_run_too_short_for_a_checkpoint_needs_no_disk_for_one(run):
    short, saving = (
        run(ONE, "sft=null", f"pretrain={{max_steps: 9, batch_size: 4, {x}}}", dry_run=True).disk
        for x in ("", "save_every: 2")
    )
    weights = 400 * 16 + 12 * 16**2
    assert saving - short > 2 * 12 * weights


def test_a_finished_system_stays_in_the_report_and_is_not_trained_again_in_vain(
    run, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    run(ONE)
    shutil.rmtree(out / "rows")
    assert seconds(run(ONE, dry_run=True))["pretrain/mono"] == 0

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Worker, "learn", interrupt)
    more = "systems={base: {pretrain: null, sft: null}, mix: {pack: {layout: mix}}, mono: null}"
    with pytest.raises(KeyboardInterrupt):
        run(more, "baseline=base")
    assert json.loads((out / "report/report.json").read_bytes())["systems"] == ["base", "mono"]

    with pytest.raises(KeyboardInterrupt):
        run(ONE, redo="pretrain", overwrite=True)
    assert {x.out: x.state for x in llmmt.status(out).steps}["sft/mono"] == "to do"
    shutil.rmtree(out / "pretrain")
    with pytest.raises(llmmt.LlmmtError, match="sft/mono: it was made from pretrain/mono, which"):
        run(ONE)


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

    sparser = "pretrain={max_steps: 4, batch_size: 4, snapshot_every: 3}"
    changes = [ONE, sparser, "quality_curve=true", "directions=en-ja"]
    assert run(*changes, redo="pretrain", overwrite=True).systems == ["mono", "mono.step-3"]
