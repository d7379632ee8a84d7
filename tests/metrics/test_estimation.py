"""Quality estimation in `score`, `evaluate`, `filter` and reranking, against unbabel-comet."""

import json

import numpy as np
import pytest

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import write_pairs
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.metrics.utility import faults_last, mbr_utility, qe_utility
from llmmt.report.scores import score_table
from tests.evaluate.world import write_lines
from tests.metrics.samples import ODD, OUTPUTS, REFERENCES, SOURCES

EN_JA = Langs("en", "ja")
ORDINARY = slice(len(ODD), None)


def unbabels(models, name="kiwi"):
    return 100 * np.array(json.loads((models / name / "estimates.json").read_text()))


@pytest.fixture
def kiwi(models):
    return {"qe_model": str(models / "kiwi"), "langs": "en-ja"}


@pytest.mark.parametrize("name", ["kiwi", "referenceless", "unified", "xcomet"])
def test_estimates_are_unbabel_comets_and_ignore_any_reference(models, name):
    scorer, expected = (
        Scorer(ScoreSettings(metrics="qe", qe_model=str(models / name))),
        unbabels(models, name),
    )
    assert expected.std() > 0.1
    for references in (None, REFERENCES):
        found = scorer.compare(EN_JA, SOURCES, references, {"x": OUTPUTS})
        assert found.segments["x", "qe"] == pytest.approx(expected, abs=1e-3)
        assert found.scores[0].truncated == 1
        assert ("scorer:unbabel" in found.scores[0].signature) == (name == "xcomet")


def test_score_needs_only_the_source(models, kiwi):
    scores = llmmt.score(OUTPUTS, baseline=REFERENCES, source=SOURCES, **kiwi)
    assert [score.metric for score in scores] == ["qe", "qe"]
    assert scores[1].score == pytest.approx(unbabels(models).mean(), abs=1e-3)
    assert scores[1].verdict
    assert (scores[1].checks.empty, scores[1].checks.length_ratio) == (2, None)
    assert "QE read only the start of 1 segments" in score_table(scores)
    with pytest.raises(LlmmtError, match="Only qe needs no reference"):
        llmmt.score(OUTPUTS, source=SOURCES, metrics="qe,chrf", **kiwi)
    with pytest.raises(LlmmtError, match="look like ja-en"):
        llmmt.score(SOURCES, source=REFERENCES, **kiwi)


@pytest.mark.parametrize("name", ["sparsemax", "with_reference"])
def test_a_model_that_needs_a_reference_is_refused(models, name):
    with pytest.raises(LlmmtError, match="needs a reference"):
        ScoreSettings(metrics="qe", qe_model=str(models / name)).check()


@pytest.mark.parametrize("name", ["kiwi", "referenceless"])
def test_mbr_refuses_a_model_that_reads_no_reference(models, name):
    with pytest.raises(LlmmtError, match="which MBR needs"):
        mbr_utility("comet", str(models / name))


def test_evaluate_takes_a_set_of_sources_alone(models, kiwi, tmp_path):
    lines = {"source": SOURCES, "a": OUTPUTS, "b": REFERENCES}
    source, a, b = (write_lines(tmp_path / f"{name}.txt", x) for name, x in lines.items())
    options = {"suite": source, "system": {"a": a, "b": b}, "out": tmp_path / "out", **kiwi}
    for _ in ("scored", "cached"):
        found = llmmt.evaluate(source_only=True, baseline="b", resamples=100, **options)
        assert found.metrics == ["qe"]
        assert found.results[0].score == pytest.approx(unbabels(models).mean(), abs=1e-3)
    assert "en-ja QE" in str(found)
    with pytest.raises(LlmmtError, match="only --metrics qe"):
        llmmt.evaluate(source_only=True, metrics="chrf", **options)
    write_pairs(source, zip(SOURCES, REFERENCES, strict=True))
    with pytest.raises(LlmmtError, match="has columns"):
        llmmt.evaluate(source_only=True, **options)


def test_filter_keeps_the_pairs_that_reach_min_qe_and_scores_none_twice(
    models, kiwi, tmp_path, monkeypatch
):
    pairs = list(zip(SOURCES, OUTPUTS, strict=True))[ORDINARY]
    expected = unbabels(models)[ORDINARY]
    write_pairs(corpus := tmp_path / "pairs.tsv", pairs)
    options = {"encoder": "none", "rules": "none", "shard_size": 5, "out": tmp_path / "kept.tsv"}
    for dropped in (4, 9):
        least = float(np.sort(expected)[dropped - 1 : dropped + 1].mean())
        results = llmmt.filter(corpus, min_qe=least, **kiwi, **options).results
        kept = [line.split("\t") for line in options["out"].read_text().splitlines()]
        assert kept == [list(pair) for pair, x in zip(pairs, expected, strict=True) if x >= least]
        assert results["below_min_qe"] == dropped
        monkeypatch.setattr("llmmt.metrics.comet.metric.Comet.compute", None)
    assert results["qe_percentiles"]["50%"] == pytest.approx(np.median(expected), abs=0.06)
    header, *rejected = (tmp_path / "kept.tsv.rejected.tsv").read_text().splitlines()
    assert header == "en\tja\treason\tcosine\tqe"
    figures = [float(line.split("\t")[4]) for line in rejected]
    assert figures == pytest.approx(expected[expected < least], abs=1e-3)
    with pytest.raises(LlmmtError, match="write 75"):
        llmmt.filter(corpus, min_qe=0.75, **kiwi, **options)


def test_candidates_are_ranked_by_their_estimates(models):
    candidates = [[output, REFERENCES[0], output] for output in OUTPUTS]
    found = np.array(qe_utility(str(models / "kiwi"))(SOURCES, candidates))
    assert found[:, 0] == pytest.approx(unbabels(models), abs=1e-3)
    assert found[:, 2] == pytest.approx(found[:, 0])


def test_a_degenerate_candidate_ranks_last_whatever_its_estimate():
    candidates = [SOURCES[0], "", REFERENCES[0], REFERENCES[1]]
    (found,) = faults_last(EN_JA, SOURCES[:1], [candidates], [np.array([90.0, 80, 10, 20])])
    assert found.argsort().tolist() == [1, 0, 2, 3]
