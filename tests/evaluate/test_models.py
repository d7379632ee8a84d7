import csv
import json
import shutil

import pytest
import torch

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.languages import Langs
from llmmt.decode import loading
from llmmt.decode.backend import Translation
from llmmt.decode.causal.backend import CausalBackend
from llmmt.metrics.comet.unbabel import comet_python
from llmmt.stages.translate import stage
from llmmt.stages.translate.stage import TranslateSettings
from llmmt.tokens.prompts import Prompts
from tests.evaluate.world import World, write_lines
from tests.filter.conftest import lealla  # noqa: F401
from tests.helpers import save_tiny_model
from tests.metrics.conftest import models  # noqa: F401

SHORT = {"length_ratio": 0.1}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, {"news": "en-ja,ja-en", "talks": "en-ja"}, lines=4)


@pytest.fixture(scope="module")
def both_ways(tmp_path_factory, rinna_tokenizer):
    return save_tiny_model(tmp_path_factory.mktemp("both"), rinna_tokenizer, initializer_range=0.3)


@pytest.fixture(scope="module")
def one_way(tmp_path_factory, both_ways):
    folder = shutil.copytree(both_ways, tmp_path_factory.mktemp("one") / "model")
    Prompts.for_directions([Langs("en", "ja")], {}).save(folder)
    return folder


def translations(world, name):
    return (world.out / "translations" / name / "news.en-ja.txt").read_text("utf-8").splitlines()


def test_each_model_loads_once_and_only_if_it_has_work(world, both_ways, one_way, monkeypatch):
    loaded, load = [], loading.load_on
    monkeypatch.setattr(loading, "load_on", lambda *x: loaded.append(x[0]) or load(*x))
    systems = {"base": both_ways, "mixed:en-ja": one_way, "mixed:ja-en": both_ways}
    first = world.evaluate(systems, **SHORT)
    assert sorted(loaded) == sorted(map(str, [both_ways, one_way]))
    assert (len(first.results), first.missing) == (6, [])
    loaded.clear()
    systems["kept"] = world.out / "translations" / "base"
    second = world.evaluate(systems | {"../new": one_way}, **SHORT)
    assert loaded == [str(one_way)]
    assert {x.difference for x in second.results if x.system == "kept"} == {0}
    assert translations(world, "%2E.%2Fnew") == translations(world, "mixed")
    assert list(map(str, second.missing)) == [
        "../new on ja-en: This model was fine-tuned for en-ja, not for ja-en"
    ]


def test_a_system_translates_with_its_own_settings_or_the_jobs(world, one_way, pairs):
    sampled = {"mbr": 2, "utility": "chrf"} | SHORT
    beam = {"path": one_way, "translate": TranslateSettings(beam=3, **SHORT)}
    found = world.evaluate({"base": one_way, "beam": beam}, seed=1, mbr_seed=5, **sampled)
    sources = [pair.source for pair in pairs[:4]]
    for name, options in {"base": sampled | {"seed": 5}, "beam": {"beam": 3} | SHORT}.items():
        assert translations(world, name) == llmmt.Translator(one_way, "en-ja", **options)(sources)
    assert {(x.system, x.metric) for x in found.results if x.optimised_on} == {("base", "chrf")}


def test_a_faulty_file_stops_the_job_before_any_translating(world, one_way):
    outputs = world.system("base", 0)
    (outputs / "talks.en-ja.txt").write_text("one line\n")
    with pytest.raises(LlmmtError, match="has 1 lines"):
        world.evaluate({"new": one_way, "base": outputs})
    assert not (world.out / "translations").exists()


def test_manifests_tell_how_the_systems_were_made(world, tiny_neox, corpus_file, lealla):  # noqa: F811
    kept, ruled, model = (world.folder / name for name in ("kept.tsv", "ruled.tsv", "model"))
    filtered = llmmt.filter(corpus_file, langs="en-ja", encoder=str(lealla), out=kept).results
    llmmt.filter(corpus_file, langs="en-ja", encoder="none", out=ruled)
    options = {"dev": world.folder / "news.tsv", "max_steps": 4, "eval_every": 2, "batch_size": 4}
    llmmt.sft(corpus_file, langs="en-ja", model=tiny_neox, method="full", out=model, **options)
    history = world.evaluate({"base": model}, manifests=[kept, ruled], **SHORT).history
    assert [(x.name, [p["step"] for p in x.curve]) for x in history.training] == [
        ("base", [0, 2, 4])
    ]
    assert [(x.overlapping, x.removed) for x in history.overlaps] == [(4, 4)]
    assert [x.counts["kept"] for x in history.filters] == [filtered["kept"], 400]
    page = (world.out / "report.html").read_text("utf-8")
    assert "Dev loss in sft, by updates" in page
    assert filtered["details"]["near_min"][0]["target"] in page


def test_a_transformer_joins_in_with_its_curve_and_its_overlap_count(world, corpus_file):
    clean, model = world.folder / "clean.tsv", world.folder / "model"
    llmmt.exclude(corpus_file, langs="en-ja", held_out=[world.folder / "news.tsv"], out=clean)
    shape = {"size": "tiny", "width": 32, "feed_forward": 32, "vocabulary_size": 700}
    llmmt.nmt_train(clean, langs="en-ja", out=model, batch_size=8, max_steps=2, **shape)
    found = world.evaluate({"base": model}, manifests=[clean, model], **SHORT)
    assert [x.langs for x in found.missing] == ["ja-en"]
    assert [x.name for x in found.history.training] == ["model"]
    overlap = found.history.overlaps[0]
    assert (overlap.pairs, overlap.overlapping, overlap.removed) == (400, 4, 4)


@pytest.mark.skipif(not comet_python().exists(), reason="unbabel-comet's environment is absent")
def test_comet_scores_are_not_kept_for_other_weights(world, models):  # noqa: F811
    model = shutil.copytree(models / "sparsemax", world.folder / "comet")
    systems = {"base": world.system("base", 1), "new": world.system("new", 0)}
    options = {"metrics": "comet", "comet_model": str(model), "test": "t-test"}
    before = world.evaluate(systems, **options).results
    (checkpoint,) = model.glob("checkpoints/*.ckpt")
    saved = torch.load(checkpoint)
    *_, bias = (x for name, x in saved["state_dict"].items() if name.startswith("estimator"))
    bias += 0.25
    torch.save(saved, checkpoint)
    after = world.evaluate(systems, **options).results
    assert [x.score for x in after] == pytest.approx([x.score + 25 for x in before], abs=1e-3)


def test_only_a_lacking_direction_lets_the_job_go_on(world, both_ways, monkeypatch):
    def check(self, sources, task):
        if task.langs.source == "ja":
            raise LlmmtError("Something else is wrong.")

    monkeypatch.setattr(CausalBackend, "check", check)
    with pytest.raises(LlmmtError, match="Something else"):
        world.evaluate({"base": both_ways}, **SHORT)


def test_examples_from_the_test_set_are_refused(world, both_ways):
    system = {"path": both_ways, "examples": world.folder / "talks.tsv"}
    with pytest.raises(LlmmtError, match="give away line 1 of talks en-ja"):
        world.evaluate({"base:en-ja": system}, shots=1, **SHORT)
    assert not (world.out / "translations").exists()


@pytest.fixture
def chatty(monkeypatch):
    """In place of decoding: each set's first output goes on after a line break."""

    def translate_n_best(backend, task, job, block, tick):
        return [[Translation(line, extra_lines=not n)] for n, line in enumerate(block)]

    monkeypatch.setattr(stage, "translate_n_best", translate_n_best)


def settings_of(world, name):
    manifest = world.out / "translations" / name / "news.en-ja.txt.manifest.json"
    return json.loads(manifest.read_text())["settings"]


def test_all_systems_share_one_rule_for_line_breaks(world, both_ways, one_way, tmp_path, chatty):
    older = shutil.copytree(one_way, tmp_path / "older")
    prompts = json.loads((older / "prompts.json").read_text())
    released = {key: prompts[key] for key in ("templates", "start_token")}  # which joins lines
    (older / "prompts.json").write_text(json.dumps(released))
    systems = {"base": both_ways, "older": older, "files": world.system("files", 0)}
    for _ in range(2):  # the second time, translations and scores are cached
        found = world.evaluate(systems, langs="en-ja")
        checks = {x.system: x.runs[0].checks for x in found.results}
        assert [checks[name].extra_lines for name in systems] == [1, 1, None]
        assert checks["base"].warnings.count("1 of 4 lines went on after a line break") == 1
    assert [settings_of(world, x)["line_break"] for x in ("base", "older")] == [None, "cut"]


def test_extra_lines_are_named_and_not_counted_once_left_out(world, both_ways, chatty):
    def first_rows():
        found = world.evaluate({"base": both_ways}, langs="en-ja")
        with (world.out / "sentences.csv").open(encoding="utf-8-sig", newline="") as file:
            return found.results[0].runs[0].checks.extra_lines, list(csv.DictReader(file))[:2]

    count, rows = first_rows()
    assert (count, [row["base fault"] for row in rows]) == (1, ["copied; extra lines", "copied"])
    world.suite["news"]["seen_in"] = write_lines(world.folder / "seen.txt", [rows[0]["source"]])
    count, rows = first_rows()
    assert (count, [row["base fault"] for row in rows]) == (0, ["copied", "copied"])


def test_a_prompt_can_be_given_to_one_system(world, both_ways, chatty):
    systems = {"base": both_ways, "b@1": both_ways, "b@2": both_ways, "f": world.system("f", 0)}
    world.evaluate(systems, beam=2, prompts=["b@2=Two: {source}", "b=One: {source}"])
    found = [settings_of(world, name) for name in ("base", "b@1", "b@2")]
    assert [x["prompt"] for x in found] == [None, "One: {source}", "Two: {source}"]
    assert {x["beam"] for x in found} == {2}
    for name, message in [("bse", "Did you mean 'base'"), ("f", "not a model")]:
        with pytest.raises(LlmmtError, match=message):
            world.evaluate(systems, prompts={name: "{source}"})
