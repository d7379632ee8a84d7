import json
import shutil
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.languages import Langs
from llmmt.metrics.comet import model as comet_model
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.comet.unbabel import comet_python
from llmmt.metrics.scorer import Scorer, ScoreSettings
from llmmt.metrics.significance import t_test_p
from llmmt.metrics.utility import mbr_utility
from tests.helpers import needs_data
from tests.metrics import wmt22
from tests.metrics.samples import OUTPUTS, REFERENCES, SOURCES


@pytest.fixture
def copy(models, tmp_path):
    return Path(shutil.copytree(models / "sparsemax", tmp_path / "model"))


def compare(model, systems=None, baseline=None, **settings):
    scorer = Scorer(ScoreSettings(metrics="comet", comet_model=str(model), **settings))
    systems = systems or {"system": OUTPUTS}
    return scorer.compare(Langs("en", "ja"), SOURCES, REFERENCES, systems, baseline)


def edit_checkpoint(folder, change):
    checkpoint = torch.load(folder / "checkpoints/model.ckpt")
    change(checkpoint)
    torch.save(checkpoint, folder / "checkpoints/model.ckpt")


@pytest.mark.parametrize(
    ("name", "scorer"),
    [
        ("sparsemax", "llmmt"),
        ("defaults", "llmmt"),
        ("sparsemax_patch", "llmmt"),
        ("referenceless", "llmmt"),
        ("kiwi", "llmmt"),
        ("unified", "llmmt"),
        ("with_reference", "llmmt"),
        ("xcomet", "unbabel-comet-2"),
    ],
)
def test_segment_scores_are_unbabel_comets(models, name, scorer):
    expected = np.array(json.loads((models / name / "scores.json").read_text()))
    result = compare(models / name)
    assert expected.std() > 1e-3
    assert result.segments["system", "comet"] / 100 == pytest.approx(expected, abs=1e-5)
    (score,) = result.scores
    assert score.score == pytest.approx(100 * expected.mean(), abs=1e-3)
    assert score.truncated == 1
    assert f"|scorer:{scorer}" in score.signature
    assert "|precision:fp32" in score.signature


def test_half_precision_is_close_signed_and_cached_apart(models):
    full, half = (compare(models / "sparsemax", comet_precision=x) for x in ("auto", "fp16"))
    drift = np.abs(full.segments["system", "comet"] - half.segments["system", "comet"])
    assert 0 < drift.max() < 0.5
    assert "precision:fp16" in half.scores[0].signature


def test_each_text_is_encoded_once_and_a_new_system_costs_only_itself(models, encoded_texts):
    systems = {"first": OUTPUTS, "second": OUTPUTS[::-1]}
    before = compare(models / "sparsemax", systems)
    assert sorted(encoded_texts) == sorted({*SOURCES, *REFERENCES, *OUTPUTS})
    encoded_texts.clear()
    after = compare(models / "sparsemax", systems | {"third": ["new", *OUTPUTS[1:]]})
    assert sorted(encoded_texts) == sorted([SOURCES[0], REFERENCES[0], "new"])
    assert after.scores[:2] == before.scores


@pytest.mark.parametrize("name", ["sparsemax", "kiwi"])
def test_a_model_is_freed_at_once_as_the_fp32_one_of_a_trial_must_be(models, name):
    metric = Comet(str(models / name))
    metric.load()
    model = weakref.ref(metric.model)
    del metric
    assert model() is None


def test_changed_weights_miss_the_cache(copy):
    before = compare(copy).scores[0].score
    edit_checkpoint(copy, lambda saved: saved["state_dict"]["estimator.ff.6.bias"].add_(0.25))
    assert compare(copy).scores[0].score == pytest.approx(before + 25, abs=1e-3)


def test_a_missing_weight_is_refused(copy):
    edit_checkpoint(copy, lambda saved: saved["state_dict"].pop("layerwise_attention.gamma"))
    with pytest.raises(LlmmtError, match=r"lacks 'layerwise_attention\.gamma'"):
        compare(copy)


def test_a_pickle_of_other_objects_is_refused(copy):
    edit_checkpoint(copy, lambda saved: saved.update(extra=Path("anything")))
    with pytest.raises(LlmmtError, match="more than tensors"):
        compare(copy)


@pytest.mark.parametrize(("scorer", "message"), [("llmmt", "damaged"), ("unbabel", "stopped with")])
def test_a_damaged_checkpoint_is_refused(copy, scorer, message):
    checkpoint = copy / "checkpoints/model.ckpt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.raises(LlmmtError, match=message):
        compare(copy, comet_scorer=scorer)


def test_wmt22_comet_da_must_give_its_published_scores(copy, monkeypatch):
    published = list(comet_model.PUBLISHED_SCORES)
    own = [found.score for found in Comet(str(copy)).model.score(published)]
    named = copy.rename(copy.with_name("wmt22-comet-da"))
    with pytest.raises(LlmmtError, match=r"published score is 0\.8417137"):
        compare(named)
    monkeypatch.setattr(comet_model, "PUBLISHED_SCORES", dict(zip(published, own, strict=True)))
    assert compare(named / "checkpoints/model.ckpt").scores


def test_the_missing_second_environment_is_found_by_check(models, monkeypatch, tmp_path):
    monkeypatch.setenv("LLMMT_COMET_PYTHON", str(tmp_path / "python"))
    with pytest.raises(LlmmtError, match="make comet"):
        ScoreSettings(comet_model=str(models / "xcomet")).check()


def test_a_missing_checkpoint_is_found_by_check(copy):
    (copy / "checkpoints/model.ckpt").unlink()
    with pytest.raises(LlmmtError, match="no such file"):
        ScoreSettings(comet_model=str(copy)).check()


def test_comet_utility_is_the_mean_against_the_other_candidates(models, encoded_texts):
    name, candidates = str(models / "sparsemax"), [*REFERENCES[:3], REFERENCES[0]]
    (found,) = mbr_utility("comet", name)(SOURCES[:1], [candidates])
    assert len(encoded_texts) == 4
    model = Comet(name).model
    for index, text in enumerate(candidates):
        others = candidates[:index] + candidates[index + 1 :]
        scores = [model.score([Segment(SOURCES[0], text, other)])[0].score for other in others]
        assert found[index] == pytest.approx(100 * np.mean(scores), abs=1e-3)


@needs_data
def test_the_t_test_is_comet_compares(models, tmp_path):
    sources, references, systems = wmt22.texts("en-ja")
    contents = {"src": sources, "ref": references, "a": systems["DLUT"], "b": systems["LanguageX"]}
    source, reference, first, second = (tmp_path / name for name in contents)
    for name, lines in contents.items():
        (tmp_path / name).write_text("\n".join(lines[:150]) + "\n", encoding="utf-8")
    checkpoint, report = models / "sparsemax/checkpoints/model.ckpt", tmp_path / "report.json"
    words = ["-s", source, "-r", reference, "-t", first, second, "--model", checkpoint]
    program = [comet_python(), "-I", "-m", "comet.cli.compare", "--gpus", "0", "--to_json", report]
    subprocess.run([*program, *words], check=True)
    theirs = json.loads(report.read_text())
    expected = theirs["statistical_results"][0]["paired_t-test"]["p_value"]
    differences = np.subtract(*(system["scores"] for system in theirs["translations"]))
    assert t_test_p(differences) == pytest.approx(expected, rel=1e-4)
    options = {"metrics": "comet", "comet_model": str(checkpoint), "test": "t-test"}
    _, ours = llmmt.score(
        second, baseline=first, langs="en-ja", source=source, reference=reference, **options
    )
    assert ours.p_value == pytest.approx(expected, abs=0.02)  # comet-compare scores in fp16
    assert "test:t-test" in ours.signature


def test_xlm_roberta_normalises_japanese_as_sentencepiece_does():
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer

    from llmmt.runtime.hub import fetch

    try:
        folder = fetch("FacebookAI/xlm-roberta-base", ["tokenizer.json", "*.bpe.model"])
    except LlmmtError as error:
        pytest.skip(str(error))
    text = "ＡＢＣ１２３　ｶﾀｶﾅ、①番（全角）です！"
    pieces = SentencePieceProcessor(model_file=str(folder / "sentencepiece.bpe.model"))
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch_fast([text])[0].ids
    assert ids == [0, *(id_ + 1 for id_ in pieces.encode(text)), 2]


def test_several_references_give_the_mean_over_those_with_text(models):
    scorer = Scorer(ScoreSettings(metrics="comet", comet_model=str(models / "sparsemax")))
    second = ["", *REFERENCES[:0:-1]]
    a, b, both = (
        scorer.compare(Langs("en", "ja"), SOURCES, references, {"x": OUTPUTS})
        for references in (REFERENCES, second, [REFERENCES, second])
    )
    first, other = a.segments["x", "comet"], b.segments["x", "comet"]
    assert both.segments["x", "comet"] == pytest.approx([first[0], *((first + other) / 2)[1:]])
    assert "nrefs:2" in both.scores[0].signature
