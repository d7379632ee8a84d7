import json
import re

import pytest

import llmmt
from llmmt.metrics.optimised import Optimised, inherit, of_model, with_second_metric
from llmmt.report.scores import score_table
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.manifest import MANIFEST, Manifest, manifest_beside
from llmmt.stages.translate.provenance import text_fingerprint
from tests.evaluate.world import World
from tests.report.conftest import opened, read_csv

REWARD = {"metric": "chrf++", "by": "reward", "model": None}
NOTE = "† aligned used chrF as a reward, so that metric flatters it."


def describe(world, folder, details=None, **settings):
    """Give a system's files the manifests that `translate` would."""
    for name, langs in world.references:
        pairs = (world.folder / f"{name}.tsv").read_text().splitlines()
        source = text_fingerprint(line.split("\t")[0] for line in pairs)
        file = folder / f"{name}.{langs}.txt"
        Manifest(
            stage="translate",
            settings={"langs": langs, **settings},
            inputs={},
            results={"details": {"source_text": source, **(details or {})}},
            content=fingerprint([file]),
        ).write(manifest_beside(file))
    return folder


@pytest.fixture(scope="module", params=[["news"], ["news", "talks"]], ids=["one set", "two sets"])
def marked(request, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("marked"), dict.fromkeys(request.param, "en-ja"), 40)
    aligned = describe(world, world.system("aligned", 0.2), {"optimised_on": [REWARD]})
    systems = {"base": world.system("base", 0.8), "aligned": aligned}
    return world.evaluate(systems, metrics="chrf", curves={"mix": {"aligned": 9}})


def bleu(evaluation):
    wanted = "aligned", "news", "bleu"
    return next(x.score for x in evaluation.results if (x.system, x.test_set, x.metric) == wanted)


@pytest.mark.parametrize("form", ["terminal", "report.md", "report.tex"])
def test_a_flattered_system_is_marked_and_a_second_metric_stands_beside(marked, form):
    assert marked.metrics == ["chrf", "bleu"]
    text = str(marked) if form == "terminal" else (marked.out / form).read_text()
    text = text.replace(r"$^\dagger$", "†")
    row = next(line for line in text.splitlines() if "aligned †" in line)
    assert f"{bleu(marked):.2f}" in row or re.search(f"news BLEU .*{bleu(marked):.2f}", text)
    assert NOTE in text
    assert "BLEU is shown beside it" in text
    assert "base †" not in text


def test_the_csv_and_the_json_say_it_too(marked):
    rows = {
        (x["system"], x["test_set"], x["metric"]): x for x in read_csv(marked.out / "report.csv")
    }
    assert {(x[0], x[2]) for x, row in rows.items() if row["optimised_by"]} == {("aligned", "chrf")}
    row = rows["aligned", "news", "chrf"]
    assert (row["optimised_by"], row["second_metric"]) == ("reward", "bleu")
    assert float(row["second_score"]) == bleu(marked)
    results = json.loads((marked.out / "report.json").read_text())["results"]
    found = {(x["system"], x["metric"]): x["optimised_on"] for x in results if x["optimised_on"]}
    assert found == {("aligned", "chrf"): [REWARD]}


def test_the_page_marks_only_that_metric(browser, marked):
    with opened(browser, marked) as page:
        row = page.locator("table.scores:visible tbody tr").nth(1)
        assert row.locator("th").text_content() == "aligned †"
        assert f"{bleu(marked):.2f}" in row.locator(".second").first.text_content()
        assert NOTE in page.locator(".optimised:visible").text_content()
        assert "aligned †" in page.locator("figure:visible svg").first.text_content()
        page.click("#metrics label:has-text('BLEU')")
        assert "†" not in page.inner_text("main")


def test_score_marks_the_utility_of_mbr_from_a_manifest_that_has_only_its_settings(tmp_path):
    world = World(tmp_path, {"news": "en-ja"}, 20)
    file = describe(world, world.system("mbr", 0.2), mbr=8, utility="chrf") / "news.en-ja.txt"
    scores = llmmt.score(file, langs="en-ja", test_set=tmp_path / "news.tsv", metrics="chrf")
    assert [(x.metric, len(x.optimised_on)) for x in scores] == [("chrf", 1), ("bleu", 0)]
    assert score_table(scores).count("†") == 2
    assert "used chrF in MBR decoding" in score_table(scores)


@pytest.mark.parametrize(
    ("optimised", "metrics", "added"),
    [
        ("comet", "comet", "chrf"),
        ("qe", "qe comet", "chrf"),
        ("comet chrf", "comet chrf++", "bleu"),
        ("chrf bleu", "chrf", "ter"),
        ("chrf", "chrf comet", ""),
        ("comet", "bleu", ""),
    ],
)
def test_a_metric_is_added_only_if_none_can_check_the_flattered_one(optimised, metrics, added):
    records = [Optimised(metric=metric, by="reward") for metric in optimised.split()]
    assert with_second_metric(metrics.split(), records) == (*metrics.split(), *added.split())


def test_the_record_passes_from_model_to_model(tmp_path):
    results = {"details": {"optimised_on": [REWARD]}}
    Manifest(stage="align", settings={}, inputs={}, results=results).write(tmp_path / MANIFEST)
    for stage, settings in [("sft", {"select": "bleu"}), ("export", {})]:
        manifest = Manifest(stage=stage, settings=settings, inputs={})
        inherit(manifest, tmp_path)
        manifest.write(tmp_path / MANIFEST)
    assert of_model(tmp_path) == [Optimised(**REWARD), Optimised(metric="bleu", by="selection")]


def test_a_cache_from_before_the_newer_checks_keeps_its_scores_and_gains_them(tmp_path):
    world = World(tmp_path, {"news": "en-ja"}, 20)
    systems = {"base": world.system("base", 0.5)}
    world.evaluate(systems)
    (file,) = (world.out / "scores").iterdir()
    stored = json.loads(file.read_text())
    stored["scores"][0]["score"], stored["faults"]["truncated"] = 12.5, [3]
    for fault in ("changed_numbers", "lost_placeholders"):
        del stored["faults"][fault], stored["scores"][0]["checks"][fault]
    file.write_text(json.dumps(stored))
    (result,) = world.evaluate(systems).results
    assert (result.score, result.runs[0].checks.lost_placeholders) == (12.5, 0)
    assert json.loads(file.read_text())["faults"]["truncated"] == [3]


def test_a_report_without_the_newer_fields_still_opens(marked):
    stored = marked.model_dump(mode="json")
    for result in stored["results"]:
        del result["optimised_on"]
        for run in result["runs"]:
            del run["optimised_on"], run["checks"]["changed_numbers"]
            del run["checks"]["lost_placeholders"]
    text = str(type(marked).model_validate(stored))
    assert "†" not in text
    assert f"{bleu(marked):.2f}" in text
