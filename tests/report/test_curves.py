"""Quality against pretraining tokens, and the training curves."""

import pytest
from markdown_it import MarkdownIt

from llmmt import LlmmtError
from llmmt.report.charts.training import training_charts
from llmmt.report.history import Training
from llmmt.stages.evaluate.stage import EvaluateJob
from tests.evaluate.world import World
from tests.report.conftest import CURVE, read_csv


def test_every_form_has_the_pretraining_tokens(faulty):
    assert faulty.curves == {"mix": CURVE}
    rows = read_csv(faulty.out / "report.csv")
    found = {x["system"]: int(x["pretraining_tokens"]) for x in rows if x["curve"] == "mix"}
    assert found == CURVE
    score = next(x.score for x in faulty.results if x.system == "early")
    markdown = MarkdownIt().enable("table").render((faulty.out / "report.md").read_text("utf-8"))
    assert f"<td>early</td>\n<td>mix</td>\n<td>200,000,000</td>\n<td>{score:.2f}" in markdown
    assert f"early & mix & 200,000,000 & {score:.2f}" in (faulty.out / "report.tex").read_text()
    assert f"early mix 200,000,000 {score:.2f}" in " ".join(str(faulty).split())


def test_a_curve_is_read_from_words_and_must_name_systems(tmp_path):
    given = {"suite": "wmt22", "system": ["a=x", "b=y"], "out": tmp_path}
    job = EvaluateJob.parse(given | {"curves": ["mix:a=10", "mix:b=20"]})
    assert job.curves == {"mix": {"a": 10, "b": 20}}
    with pytest.raises(LlmmtError, match="CURVE:SYSTEM=TOKENS"):
        EvaluateJob.parse(given | {"curves": ["a=10"]})
    world = World(tmp_path, {"news": "en-ja"})
    with pytest.raises(LlmmtError, match="curve mix: 'bse' is no system"):
        world.evaluate({"base": world.system("base", 0)}, curves={"mix": {"bse": 1}})


def test_many_runs_and_a_far_longer_one_get_further_charts():
    def run(name, updates):
        curve = [{"step": updates, "tokens": updates, "dev_loss": 2}]
        return Training(name=name, stage="sft", curve=curve, kept=[updates])

    runs = [run("long", 10_000), *(run(f"short{n}", 100 + n) for n in range(8))]
    pictures = [chart.pictures["step"] for chart in training_charts(runs)]
    assert [[x.name for x in runs if f">{x.name}<" in picture] for picture in pictures] == [
        [f"short{n}" for n in range(6)],
        ["short6", "short7"],
        ["long"],
    ]
