import json
import re
from collections import Counter
from pathlib import Path

import pytest

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.recipe.earlier import earlier_jobs, identity
from llmmt.recipe.graph import build_graph
from llmmt.recipe.preflight import check_before_running
from llmmt.recipe.reading import read_recipe, shipped_recipes
from llmmt.runtime.manifest import manifest_of
from tests.recipe.runs import redone, steps_of, written


def test_systems_share_stages_and_a_second_run_does_only_what_changed(run, tmp_path):
    out = tmp_path / "out"
    outcome = run()
    assert outcome.systems == ["mono", "mix", "mix-full"]
    assert {(x.langs, x.system) for x in outcome.results if x.p_value is not None} == {
        (langs, system) for langs in ("en-ja", "ja-en") for system in ("mix", "mix-full")
    }
    assert sorted(path.name for path in (out / "pretrain").iterdir()) == ["mix", "mono"]
    assert len((out / "data/train.tsv").read_text().splitlines()) == 297  # 3 are in the test set
    first = written(out)
    run("pretrain.micro_batch=1")
    assert written(out) == first

    run("systems.mix.sft.max_steps=3", overwrite=True)
    second = written(out)
    assert redone(first, second) == ["sft/mix"]

    run("systems.mix=false")  # mix-full would now name the pretraining that it shared
    assert written(out) == second


def test_no_system_takes_anothers_place_as_they_come_and_go_or_the_folder_moves(run, tmp_path):
    def systems(*seeds):
        listed = ", ".join(f"s{seed}: {{pack: {{seed: {seed}}}}}" for seed in seeds)
        return f"systems={{{listed}}}", "baseline=null"

    run(*systems(1, 2))
    first = written(tmp_path / "out")
    run(*systems(2), overwrite=True)
    run(*systems(3, 1, 2), overwrite=True)
    second = written(tmp_path / "out")
    assert first.items() < second.items()
    assert all(name.endswith("s3") for name in redone(first, second))

    (tmp_path / "out").rename(tmp_path / "moved")
    renamed = ["systems={new: {pack: {seed: 2}}}", "baseline=null"]
    assert llmmt.run("recipe.yaml", renamed, out="moved").systems == ["new"]
    assert written(tmp_path / "moved") == second


def test_no_stage_trains_on_test_or_its_dev_pairs(run, pairs, tmp_path):
    write_pairs(tmp_path / "train.tsv", pairs[:305])
    write_pairs(tmp_path / "sft.tsv", pairs[280:304])
    run("systems={mono: null}", "data.sft=sft.tsv")

    def trained_on(step):
        (file,) = json.loads((tmp_path / step / "manifest.json").read_text())["settings"]["corpus"]
        return Path(file).read_text().splitlines()

    assert trained_on("out/rows/train.en-ja") == list(map("\t".join, pairs[:297]))
    assert not set(trained_on("out/sft/mono")) & set(map("\t".join, pairs[297:302]))
    results = json.loads((tmp_path / "out/sft/mono/manifest.json").read_text())["results"]
    assert results["examples en-ja"] == results["examples ja-en"] == 17


def test_a_system_that_no_seed_reaches_is_one_run(run, tmp_path):
    recipe = read_recipe("recipe.yaml", ["seeds=[1, 2]", "systems={mono: {sft: null}, mix: null}"])
    graph = build_graph(recipe, tmp_path, tmp_path / "out", overwrite=False)
    assert list(graph.evaluation().system) == ["mono", "mix@1", "mix@2"]


def test_seeds_and_a_transformer_beside_a_language_model(run, tmp_path):
    outcome = run(
        "systems={llm: {sft: {method: full}}, nmt: {kind: transformer, directions: ja-en}}",
        "baseline=nmt",
        "seeds=[1, 2]",
        "nmt_vocabulary.vocabulary_size=500",
        "nmt_pretrain={size: tiny, width: 16, max_steps: 1, tokens: 2000, row_length: 8}",
        "nmt_train={max_steps: 2, batch_size: 4}",
    )
    made = {name: sorted(x.name for x in (tmp_path / "out" / name).iterdir()) for name in
            ("pretrain", "sft", "nmt-pretrain", "nmt-train")}  # fmt: skip
    assert made == {
        "pretrain": ["llm"],
        "sft": ["llm@1", "llm@2"],
        "nmt-pretrain": ["zipf-ae"],
        "nmt-train": ["nmt.ja-en@1", "nmt.ja-en@2"],
    }
    assert all(result.spread is not None for result in outcome.results)
    assert [(gap.system, gap.langs) for gap in outcome.missing] == [
        ("nmt@1", "en-ja"),
        ("nmt@2", "en-ja"),
    ]


def test_several_language_pairs_with_weights_and_replay(run, tmp_path):
    numbers = [
        (f"I see {n} houses in the town.", f"Ich sehe {n} Häuser in der Stadt.") for n in range(60)
    ]
    write_pairs(tmp_path / "de.tsv", [pair[::-1] for pair in numbers[5:]])
    write_pairs(tmp_path / "de-test.tsv", numbers[:5])
    (tmp_path / "mono.txt").write_text("".join(f"{english}\n" for english, _ in numbers))
    outcome = run(
        "data.train=[{corpus: train.tsv}, {corpus: de.tsv, langs: de-en, weight: 2}]",
        "data.sft=[{corpus: kept, sample: 30}, {corpus: kept, langs: en-de}]",
        "data.replay=mono.txt",
        "data.mono_dev=mono.txt",
        "tests.german={corpus: de-test.tsv, langs: en-de}",
        "systems={mono: {pack: {layout: en-ja}}}",
    )
    assert outcome.directions == ["en-ja", "ja-en", "en-de"]
    record = json.loads((tmp_path / "out/pretrain/mono/manifest.json").read_text())
    assert [x.rpartition("/")[2] for x in record["settings"]["data"]] == [
        "train.en-ja",
        "train-2.en-de",
    ]
    assert record["settings"]["weights"] == [1, 2]
    replayed = json.loads((tmp_path / "out/rows/replay/manifest.json").read_text())["results"]
    assert (replayed["lines"], replayed["held_out"]) == (55, 5)  # the German test set's English
    assert record["results"]["mono_loss"] != record["results"]["mono_loss_before"]
    prompts = json.loads((tmp_path / "out/sft/mono/prompts.json").read_text())["templates"]
    assert prompts["de-en"].startswith("Translate this from German to English")


def test_gpus_starts_training_under_the_launcher(run, tmp_path):
    run("gpus=2", "systems={mono: {sft: null}}", "filter=null")
    record = json.loads((tmp_path / "out/pretrain/mono/manifest.json").read_text())
    assert record["results"]["details"]["plan"]["devices"] == "2 x CPU"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pretrain.learnin_rate=1", "pretrain: unknown setting 'learnin_rate'. Did you mean 'lea"),
        ("basline=mono", "Did you mean 'baseline'"),
        ("systems.mno=false", "no such system to drop. Did you mean 'mono'"),
        ("baseline=mno", "Did you mean 'mono'"),
        ("systems.mix.sft.method=ful", "system mix: sft.method"),
        ("systems.mix.pack.layout=en-de", "there is no 'en-de'"),
        ("sft.epochs", "as key=value"),
        ("finish.exprot={}", "no stage 'exprot'. Did you mean 'export'"),
        ("prepare.export={}", "export does not make an output from a corpus"),
        ("data.sft=absent.tsv", "absent.tsv: no such file"),
        ("tests.toy=[test.tsv, recipe.yaml]", "test.tsv"),
        ("systems.mix={model: ./no/such/model, scratch: null}", "no such folder"),
        ("systems.other={kind: given, given: ./no/such/model}", "system other"),
        ("filter.encoder=./no/such/encoder", "no such folder"),
        ("evaluate={metrics: comet, comet_model: ./no/such/comet}", "no such folder"),
    ],
)
def test_mistakes_are_named_before_any_step_runs(run, tmp_path, override, message):
    with pytest.raises(llmmt.LlmmtError, match=message):
        run(override)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_has_a_dry_run_that_writes_nothing(name, tmp_path):
    listed = llmmt.run(name, out=tmp_path / "out", dry_run=True)
    assert listed.steps[-1]["stage"] == "evaluate"
    assert len({step["out"] for step in listed.steps}) == len(listed.steps)
    assert not list(tmp_path.iterdir())


def test_the_papers_recipe_has_its_systems_settings_and_downloads(tmp_path):
    steps = steps_of("paper", tmp_path=tmp_path)
    jobs = {str(step.out.relative_to(tmp_path)): step.job for step in steps}
    counts = Counter(step.stage_name for step in steps)
    assert (counts["filter"], counts["pretrain"], counts["sft"]) == (2, 4, 12)
    assert (jobs["sft/mix"].learning_rate, jobs["sft/mix"].overlap) == (3e-5, "count")
    assert jobs["rows/train.mix"].corpus == [tmp_path / "data/train.filtered.tsv"]
    lora = steps_of("paper", "sft.method=lora", tmp_path=tmp_path)
    assert {step.job.learning_rate for step in lora if step.stage_name == "sft"} == {2e-4}
    own = steps_of("paper", "systems.transformer.kind=transformer", tmp_path=tmp_path)
    assert [step.job.size for step in own if step.stage_name == "nmt_train"] == ["big", "big"]
    listed = llmmt.run("paper", out=tmp_path, dry_run=True)
    assert re.fullmatch(r"download: .*/3\.0/bitext/en-ja\.tar\.gz", listed.data["jparacrawl en-ja"])
    assert listed.data["aspec ja-en"].startswith("apply")
    assert jobs["sft/mix-lora"].model == jobs["sft/mix"].model
    # 6 FLOPs a parameter and token, at a fifth to all of two A6000s' peak.
    least = 6 * 3.8e9 * 25.7e6 * 88 / (2 * 155e12)
    (mix,) = [step for step in listed.steps if step["out"] == "pretrain/mix"]
    assert least < mix["seconds"] < 5 * least
    assert listed.disk > 9 * 7.6e9 + 45e9  # nine whole models in bf16, and a checkpoint
    assert re.search(r"total on 2 x a6000: \d+\.\d days, and [\d,.]+ GiB of disk", str(listed))


@pytest.mark.parametrize(
    ("name", "pretrainings", "systems"),
    [("artificial", 24, 26), ("artificial-transfer", 4, 61), ("artificial-freeze", 4, 21)],
)
def test_grids_pretrain_once_and_fine_tune_for_each_seed(name, pretrainings, systems, tmp_path):
    counts = Counter(step.stage_name for step in steps_of(name, tmp_path=tmp_path))
    assert (counts["nmt_pretrain"], counts["nmt_train"]) == (pretrainings, 3 * systems)


def test_init_writes_a_recipe_that_tests_tuning_against_the_untouched_model(
    run, tiny_neox, tmp_path
):
    (tmp_path / "train.tsv").rename(tmp_path / "my #1: corpus.tsv")
    starter = {"langs": "en-ja", "model": tiny_neox, "test": "test.tsv", "out": "mine.yaml"}
    assert "too few to learn from" in llmmt.init("my #1: corpus.tsv", **starter)
    assert "too few to learn from" in (tmp_path / "mine.yaml").read_text()
    small = {"filter": None, "sft.max_steps": 1, "evaluate.metrics": ["chrf"]}
    outcome = llmmt.run("mine.yaml", small | {"evaluate.length_ratio": 0.1}, out="out")
    assert (outcome.baseline, outcome.systems) == ("untouched", ["untouched", "sft-only"])
    with pytest.raises(llmmt.LlmmtError, match="exists"):
        llmmt.init("my #1: corpus.tsv", **starter)


def test_init_sizes_pretraining_to_the_corpus(run, tiny_neox, pairs, tmp_path):
    write_pairs(tmp_path / "large.tsv", pairs * 50)
    said = llmmt.init("large.tsv", langs="en-ja", model=tiny_neox, test="test.tsv", out="mine.yaml")
    mix = read_recipe("mine.yaml").systems["mix"]
    packing = {"tokenizer": tiny_neox, "length": mix.pack.length, "out": "rows"}
    rows = llmmt.pack("large.tsv", langs="en-ja", **packing).results["rows"]
    updates = int(re.search(r"(\d+) updates", said)[1])
    assert updates == pytest.approx(rows / mix.pretrain.batch_size, rel=0.1)
    assert updates >= 100


def test_counting_overlap_writes_the_overlapping_pairs(run, pairs, tmp_path):
    job = {"langs": "en-ja", "held_out": ["test.tsv"], "overlap": "count", "out": "found.tsv"}
    results = llmmt.exclude("train.tsv", **job).results
    assert results == {"pairs": 300, "overlapping": 3, "removed": 0}
    assert (tmp_path / "found.tsv").read_text().splitlines() == list(map("\t".join, pairs[297:300]))


def test_settings_that_leave_the_result_alone_do_not_split_a_shared_step(run, tmp_path):
    changes = [
        "systems.mix.pretrain.snapshot_every=6",
        "systems.mix-full.pretrain={snapshot_every: 4, eval_every: 7, save_minutes: 5}",
        "systems.mono=false",
        "baseline=null",
    ]
    steps = steps_of("recipe.yaml", *changes, tmp_path=tmp_path)
    (job,) = [step.job for step in steps if step.stage_name == "pretrain"]
    assert (job.snapshot_every, job.eval_every) == (2, 7)


def test_a_shared_step_is_found_again_though_settings_were_added_since(run, tmp_path):
    run("systems.mono=false", "baseline=null")
    for record in (tmp_path / "out").glob("[pr]*/*/manifest.json"):
        manifest = json.loads(record.read_text())
        for name in ("optimizer", "replay_share", "template"):  # as if they did not exist yet
            manifest["settings"].pop(name, None)
        record.write_text(json.dumps(manifest))
    before = written(tmp_path / "out")
    run("systems.mono=false", "systems.mix=false", "baseline=null")
    assert written(tmp_path / "out") == before


def test_finish_runs_any_stage_on_a_systems_model(run, tmp_path):
    outcome = run("systems={mono: null, merged: {finish: {export: {}}}}", "pretrain=null")
    assert (tmp_path / "out/export/merged/model.safetensors").exists()
    assert {x.difference for x in outcome.results if x.system == "merged"} == {0}


def test_a_dev_set_that_overlaps_a_test_set_is_reported(run, tmp_path, capsys):
    recipe = read_recipe("recipe.yaml", [])
    check_before_running(build_graph(recipe, tmp_path, tmp_path / "out", overwrite=False))
    assert capsys.readouterr().err.count("2 of the 5 pairs of") == 1


def test_a_set_of_many_language_pairs_is_tested_in_the_recipes_own(run, tmp_path):
    recipe = read_recipe("recipe.yaml", ["tests.toy=wmt23", "tests.new=wmt24"])
    graph = build_graph(recipe, tmp_path, tmp_path / "out", overwrite=False)
    assert [str(x.langs) for x in graph.evaluation().suite.entries()] == ["en-ja", "ja-en", "en-ja"]


def test_extend_gives_the_rows_and_the_training_its_model(run, tiny_neox, tmp_path):
    changes = ["scratch=null", f"model={tiny_neox}", "systems={mono: {extend: {tokens: 20}}}"]
    jobs = {
        step.stage_name: step.job for step in steps_of("recipe.yaml", *changes, tmp_path=tmp_path)
    }
    assert jobs["extend"].model == str(tiny_neox)
    assert jobs["pack"].tokenizer == jobs["pretrain"].model == str(jobs["extend"].out)


def test_the_steps_of_a_folder_keep_their_paths_under_any_spelling(run, tmp_path):
    recipe, out = read_recipe("recipe.yaml", []), tmp_path / "out"
    steps = list(build_graph(recipe, tmp_path, out, overwrite=False).steps)[:2]
    assert [step.stage_name for step in steps] == ["filter", "exclude"]
    for step in steps:
        step.stage.run(step.job)
        record = manifest_of(step.out)
        record.write_text(record.read_text().replace("en-ja", "eng_latn-jpn_jpan"))
    found = {path: job.identities for path, job in earlier_jobs(out).items()}
    assert found == {step.out: {identity(step.stage_name, step.job)} for step in steps}


def test_extending_a_recipe_changes_its_systems_one_setting_at_a_time(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "extends: smollm2\n"
        "systems:\n"
        "  transformer: {nmt_train: {dropout: 0.4}}\n"
        "  mono: {pretrain: {batch_size: 4}}\n"
        "  de-en:\n"
        "  untouched: false\n"
    )
    overrides = ["transformer.nmt_train.dropout=0.4", "mono.pretrain.batch_size=4", "untouched=no"]
    systems = read_recipe(str(path)).systems
    assert systems == read_recipe("smollm2", [f"systems.{x}" for x in overrides]).systems
    assert (systems["transformer"].kind, systems["mono"].pack.layout) == ("transformer", "mono")
