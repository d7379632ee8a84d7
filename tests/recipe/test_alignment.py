"""`align` after `sft`, and systems that start from another."""

import json

import pytest

from llmmt import LlmmtError
from llmmt.recipe.graph import build_graph
from llmmt.recipe.reading import read_recipe
from tests.evaluate.world import write_lines
from tests.recipe.runs import redone, written
from tests.synthesize.teacher import rows

ALIGN = "{reward: chrf, max_steps: 1, batch_size: 2, samples: 2, dev_sample: 2}"
SYSTEMS = (
    f"systems={{tuned: null, aligned: {{align: {ALIGN}}}, "
    "more: {start_from: tuned, sft: {max_steps: 1}}}"
)


@pytest.fixture
def changes(tiny_neox):
    base = ["scratch=null", f"model={tiny_neox}", "pretrain=null", "data.sft=train.tsv"]
    return [*base, "directions=en-ja", SYSTEMS, "baseline=more"]


def settings_of(model):
    return json.loads((model / "manifest.json").read_text())["settings"]


def test_alignment_and_its_control_start_from_one_model(run, changes, pairs, tmp_path):
    out = tmp_path / "out"
    planned = {step["out"]: step["seconds"] for step in run(*changes, dry_run=True).steps}
    assert planned["align/aligned"] > 0
    assert run(*changes).systems == ["more", "tuned", "aligned"]
    aligned, more = settings_of(out / "align/aligned"), settings_of(out / "sft/more")
    assert aligned["model"] == more["model"] == str(out / "sft/tuned")
    assert rows(out / aligned["corpus"][0]) == pairs[:297]  # 3 are in the test set
    assert aligned["also_dev"] == more["also_dev"] != {}

    before = written(out)
    run(*changes, "systems.aligned.align.method=cpo")
    assert redone(before, written(out)) == ["align/aligned.cpo"]


def test_alignment_after_qlora_is_planned_on_four_bit_weights(run, changes):
    def disk(*overrides):
        listed = run(*changes, "sft.method=qlora", *overrides, dry_run=True).steps
        return next(step["disk"] for step in listed if step["stage"] == "align")

    assert disk() == disk("systems.aligned.align.tune=qlora") != disk("sft.method=lora")


@pytest.mark.parametrize(
    "earlier", [["sft.method=qlora"], ["sft.method=lora", "pretrain.method=qlora"]]
)
def test_fine_tuning_after_qlora_is_planned_on_four_bit_weights(run, changes, earlier):
    def disk(method):
        overrides = [*earlier, f"systems.more.sft.method={method}"]
        listed = run(*changes, *overrides, dry_run=True).steps
        return next(step["disk"] for step in listed if step["out"] == "sft/more")

    assert disk("lora") == disk("qlora")


def test_triples_and_source_text_lose_their_test_sentences(run, changes, pairs, tmp_path):
    chosen = pairs[290:300]
    records = [{"q": source, "good": target, "bad": target[:4]} for source, target in chosen]
    write_lines(tmp_path / "ranked.jsonl", list(map(json.dumps, records)))
    write_lines(tmp_path / "text.ja", [pair.target for pair in chosen])
    triples = "{corpus: ranked.jsonl, triples: [q, good, bad]}"
    changes += ["directions=[]", f"data.align=[{triples}, {{text: text.ja, langs: ja-en}}]"]
    graph = build_graph(read_recipe("recipe.yaml", changes), tmp_path, tmp_path / "out", False)
    for step in graph.steps:
        if not step.trains:
            step.stage.run(step.job)
    (job,) = [step.job for step in graph.steps if step.stage_name == "align"]
    (ranked, _), (text, directions) = job.corpora()
    assert list(ranked.with_rejected()) == [(pair, pair.target[:4]) for pair in chosen[:7]]
    assert [pair.source for pair in text.pairs()] == [pair.target for pair in chosen[:7]]
    assert list(map(str, directions)) == ["ja-en"]


def test_each_seed_and_direction_goes_on_from_its_own_model(run, changes, tmp_path):
    changes += ["directions=[]", "seeds=[1, 2]", "systems.tuned={one_model_a_direction: true}"]
    graph = build_graph(read_recipe("recipe.yaml", changes), tmp_path, tmp_path, False)
    for key, entry in graph.systems["more"].items():
        seed, langs = key.removeprefix("more@").split(":")
        assert graph.steps.making(entry["path"]).job.model.endswith(f"sft/tuned.{langs}@{seed}")
    assert len(graph.systems["more"]) == 4
    assert [step.job.seed for step in graph.steps if step.stage_name == "align"] == [1, 2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("systems.more.start_from=tund", "Did you mean 'tuned'"),
        ("start_from=tuned", "tuned needs tuned"),
        ("systems.tuned={kind: transformer}", "needs a language model's weights"),
        ("data.align=ranked.jsonl", "Mark it `triples: true`"),
        ("data.align={corpus: train.tsv, triples: true}", "the item's `triples`"),
        ("data.align=[{text: text.en}, {corpus: train.tsv}]", "Give that direction one item"),
        ("data.align={text: text.en}", "align/aligned: .*reference"),
        ("systems.aligned.align.reward=./absent.py:reward", "absent.py"),
    ],
)
def test_mistakes_are_named_before_any_step_runs(run, changes, pairs, tmp_path, override, message):
    record = {"source": pairs[0].source, "chosen": pairs[0].target, "rejected": "はい。"}
    write_lines(tmp_path / "ranked.jsonl", [json.dumps(record)])
    write_lines(tmp_path / "text.en", [pair.source for pair in pairs])
    with pytest.raises(LlmmtError, match=message):
        run(*changes, override)
    assert not (tmp_path / "out").exists()
