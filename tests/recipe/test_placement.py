"""Which outputs a changed recipe finds again. Steps only pretend to run, by leaving a manifest."""

import shutil
from pathlib import Path

import pytest

from llmmt.recipe.graph import build_graph
from llmmt.recipe.reading import read_recipe
from llmmt.runtime.manifest import Manifest, manifest_of
from llmmt.stages.table import STAGES

pytestmark = pytest.mark.usefixtures("run")
LATE = "tests.late=late.tsv"
NO_MIX = "systems.mix=false"
SEVERAL = (
    "data.train=[{corpus: train.tsv, sample: 50}, {corpus: more.tsv, langs: ja-en}]",
    "data.replay=text.txt",
    "data.text=more.tsv",
    "systems.nmt={kind: transformer, nmt_pretrain: {data: both}}",
)


def graph_of(*overrides, root=Path(), out="out", overwrite=False):
    recipe = read_recipe(str(root / "recipe.yaml"), overrides)
    return build_graph(recipe, root.resolve(), (root / out).resolve(), overwrite)


def record(step):
    inputs = dict.fromkeys(("model", "data", "corpus", "dev", "replay", "vocabulary"), "")
    settings = step.job.model_dump(mode="json")
    return Manifest(
        stage=STAGES[step.stage_name].command, settings=settings, inputs=inputs, versions={}
    )


def pretend(graph):
    for step in graph.steps:
        step.out.parent.mkdir(parents=True, exist_ok=True)
        step.out.touch() if step.out.suffix in (".tsv", ".txt") else step.out.mkdir(exist_ok=True)
        record(step).write(manifest_of(step.out))


def new(graph):
    """The steps whose path is empty, or holds a job with other settings."""
    earlier = graph.steps.earlier

    def settings(job):
        return job.model_dump(mode="json", exclude={"overwrite"})

    return [
        str(step.out.relative_to(graph.steps.folder))
        for step in graph.steps
        if step.out not in earlier or settings(earlier[step.out].job) != settings(step.job)
    ]


@pytest.mark.parametrize("out", ["out", "../elsewhere"])
def test_a_copied_project_keeps_its_shared_pretraining_and_its_late_test_set(tmp_path, out):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    for name in ("recipe.yaml", "train.tsv", "dev.tsv", "test.tsv"):
        shutil.copy(name, first)
    (first / "late.tsv").touch()
    pretend(graph_of(root=first, out=out))
    pretend(graph_of(LATE, root=first, out=out))
    shutil.copytree(first, second)
    copied = graph_of(LATE, NO_MIX, root=second, out=out)
    assert new(copied) == []
    assert list(copied.seen) == [str(second / "late.tsv")]


def test_a_changed_data_step_does_not_hide_the_pretraining_of_a_dropped_system():
    pretend(graph_of())
    assert new(graph_of(NO_MIX, "filter.rules=[duplicate]")) == ["data/train.filtered.tsv"]


def test_a_renamed_system_finds_its_own_model_and_not_a_dropped_systems():
    def only(name, seed):
        return graph_of(f"systems={{{name}: {{pack: {{seed: {seed}}}}}}}", "baseline=null")

    pretend(only("a", 1))
    pretend(only("b", 2))
    for seed, model in ((1, "a"), (2, "b")):
        renamed = only("c", seed)
        assert (new(renamed), Path(renamed.systems["c"]["c"]["path"]).name) == ([], model)


def test_a_finished_model_is_found_beside_an_interrupted_replacement():
    pretend(graph_of())
    longer = graph_of("systems.mono.pretrain.max_steps=9", overwrite=True)
    (step,) = [x for x in longer.steps if x.out.match("pretrain/mono")]
    Path(f"{step.out}.partial/checkpoints").mkdir(parents=True)
    record(step).write(Path(f"{step.out}.partial/manifest.json"))
    assert new(graph_of()) == []


def test_a_new_variant_says_how_it_differs():
    pretend(graph_of())
    assert list(graph_of("systems.mono.sft.epochs=2").steps.variants.values()) == [
        "a variant of sft/mono, which is kept: epochs was 5.0 and is now 2.0"
    ]


@pytest.mark.parametrize(
    "tests", ["{b: late.tsv, toy: test.tsv}", "{toy: test.tsv}", "{b: late.tsv}"]
)
def test_reordering_or_dropping_test_sets_leaves_the_training_data_alone(tests):
    Path("late.tsv").touch()
    pretend(graph_of(LATE, *SEVERAL))
    changed = graph_of(f"tests={tests}", *SEVERAL)
    assert (new(changed), changed.seen) == ([], {})


def test_a_test_set_that_replaces_another_is_looked_for_in_all_that_was_trained_on():
    pretend(graph_of(*SEVERAL))
    changed = graph_of("tests={late: late.tsv}", *SEVERAL)
    assert all(name.endswith("late-tests.tsv") for name in new(changed))
    (searched,) = changed.seen.values()
    assert {path.name.removesuffix(".late-tests.tsv") for path in searched} == {
        *("train", "train-2", "sft.en-ja", "sft.ja-en", "text", "text.txt")
    }


def test_a_system_without_a_dev_set_does_not_take_data_that_lacks_one():
    pretend(graph_of())
    assert "data/train.all.tsv" in new(graph_of("systems.all={data: {dev: null}}"))
