"""Sampling, n-best lists and reranking, from the command and from Python."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.languages import Langs
from llmmt.decode.backend import Translation
from llmmt.decode.search import Request, Search
from llmmt.metrics.optimised import recorded
from llmmt.metrics.utility import qe_utility
from llmmt.runtime.manifest import Manifest
from llmmt.stages.translate import lines, settings, stage
from tests.evaluate.world import write_lines
from tests.metrics.conftest import models  # noqa: F401
from tests.nmt.families import nllb  # noqa: F401

EN_JA = Langs("en", "ja")
SOURCES = ["The king reads a book.", 'A "cat"\t||| \\ 猫.']


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tuned, nllb):  # noqa: F811
    pytest.importorskip("ctranslate2")
    folder = tmp_path_factory.mktemp("exports")
    for name, model in {"causal": tuned, "seq2seq": nllb}.items():
        llmmt.export(model=str(model), format="ctranslate2", out=folder / name)
    return folder


def scored(model, request, ids):
    """The log-probability of `ids`, from one plain forward pass."""
    if model.config.is_encoder_decoder:  # the first token names the language, and is forced
        inputs = torch.tensor([[model.config.decoder_start_token_id, *ids[:-1]]])
        logits = model(torch.tensor([request.prompt[1:]]), decoder_input_ids=inputs).logits[0, 1:]
        ids = ids[1:]
    else:
        logits = model(torch.tensor([request.prompt + ids])).logits[0, -len(ids) - 1 : -1]
    return logits.log_softmax(-1)[range(len(ids)), ids].sum().item()


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("search", [{}, {"temperature": 0.7}], ids=["beam", "samples"])
@pytest.mark.parametrize("runtime", ["engine", "ctranslate2"])
@pytest.mark.parametrize("kind", ["causal", "seq2seq"])
def test_log_probabilities_are_the_models_own(kind, runtime, search, request, load, monkeypatch):
    folder = request.getfixturevalue("tuned" if kind == "causal" else "nllb")
    model = (load if kind == "causal" else AutoModelForSeq2SeqLM.from_pretrained)(folder)
    if runtime == "ctranslate2":
        folder = request.getfixturevalue("exported") / kind
    translator = llmmt.Translator(folder, "en-ja", length_ratio=0.3, **search)
    decoder, seen = translator._backend.decoder(), []
    decode = decoder.decode

    def watched(requests, *more):
        seen.extend(zip(requests, decode(requests, *more), strict=True))
        return [outputs for _, outputs in seen]

    monkeypatch.setattr(decoder, "decode", watched)
    for group, (asked, outputs) in zip(translator.n_best(SOURCES, 3), seen, strict=True):
        assert len({tuple(ids) for ids, _ in outputs}) == len(group) == 3
        expected = [(scored(model, asked, ids), len(ids)) for ids, _ in outputs]
        ranked = sorted(expected, key=lambda x: -x[0] / (1 if search else x[1]))
        found = [(each.log_prob, each.tokens) for each in group]
        if runtime == "ctranslate2" and not search:  # it ranks beams by a length of its own
            found, ranked = sorted(found), sorted(ranked)
        np.testing.assert_allclose(found, ranked, atol=0.01)


def test_ctranslate2_samples_at_the_temperature(exported, tuned, load):
    def first_tokens(seed):
        decoder = llmmt.Translator(exported / "causal", "en-ja")._backend.decoder()
        search = Search(samples=2000, epsilon=0, seed=seed, temperature=0.5)
        (samples,) = decoder.decode([Request([2, 50, 60], 1)], search, frozenset([3]), int)
        return Counter(ids[0] for ids, _ in samples)

    drawn = first_tokens(0)
    best = (load(tuned)(torch.tensor([[2, 50, 60]])).logits[0, -1] / 0.5).softmax(-1).topk(3)
    shares = [drawn[token] / 2000 for token in best.indices.tolist()]
    assert shares == pytest.approx(best.values.tolist(), abs=0.035)
    assert first_tokens(0) == drawn != first_tokens(1)
    with pytest.raises(LlmmtError, match="--epsilon 0"):
        llmmt.Translator(exported / "causal", "en-ja", mbr=4, utility="chrf")


def test_a_temperature_samples_and_a_seed_repeats_it(tuned):
    def translated(**options):
        return llmmt.Translator(tuned, "en-ja", length_ratio=0.1, **options)(SOURCES)

    assert translated(temperature=0) == translated() == translated(temperature=1e-4)
    assert translated() != translated(temperature=1) == translated(temperature=1, epsilon=0)
    assert translated(temperature=1) != translated(temperature=1, seed=1)


def test_an_n_best_file_keeps_lines_and_text_and_resumes(tuned, tmp_path, monkeypatch):
    source, out = write_lines(tmp_path / "in", [*SOURCES, "", "Hi."]), tmp_path / "out.jsonl"
    options = {"model": str(tuned), "langs": "en-ja", "length_ratio": 0.1}
    run = partial(llmmt.translate, source, out=out, n_best=2, **options)
    blocks = []

    def interrupted_once(backend, task, job, block, tick):
        blocks.append(block)
        if len(blocks) == 2:
            raise KeyboardInterrupt
        return lines.translate_n_best(backend, task, job, block, tick)

    monkeypatch.setattr(stage.TranslateJob, "block_lines", lambda job, task: 2)
    monkeypatch.setattr(stage, "translate_n_best", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run()
    with pytest.raises(LlmmtError, match="n_best was 2 and is now None"):
        run(n_best=None, beam=2)
    assert run().results["lines"] == 4
    assert len(blocks) == 3
    records = list(map(json.loads, out.read_text(encoding="utf-8").splitlines()))
    assert [x["source"] for x in records] == [SOURCES[0], SOURCES[1].replace("\t", " "), "", "Hi."]
    assert "猫" in out.read_text(encoding="utf-8")
    translator = llmmt.Translator(**options, beam=2)
    expected = translator.n_best([x["source"] for x in records], 2)
    assert [[Translation(**x) for x in each["translations"]] for each in records] == expected
    assert records[0]["translations"][1]["log_prob"] == pytest.approx(expected[0][1].log_prob)
    assert [group[0].text for group in expected[:2]] == translator(SOURCES)
    with pytest.raises(LlmmtError, match="holds n-best lists"):
        llmmt.score(out, langs="en-ja", reference=source, metrics="chrf")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 2, "temperature": 0.5}, "takes no beam"),
        ({"mbr": 2, "rerank": 2}, "Choose one"),
        ({"mbr": 2, "temperature": 0}, "would be the same"),
        ({"beam": 2, "rerank": 3}, "cannot give"),
        ({"beam": 2}, "--beam 2 gives fewer than 3"),
        ({"mbr": 2, "utility": "chrf"}, "--mbr 2 gives fewer than 3"),
    ],
)
def test_searches_that_do_not_fit_together_are_refused(tuned, options, message):
    with pytest.raises(LlmmtError, match=message):
        llmmt.Translator(tuned, "en-ja", **options).n_best(SOURCES, 3)


class Scripted:
    default_beam = 1

    def __init__(self, *texts):
        self.texts = texts

    def check(self, sources, task):
        pass

    def translate(self, sources, task, tick):
        return [list(map(Translation, self.texts))]


def test_reranking_prefers_quality_but_not_a_copy(tuned, monkeypatch):
    scores = {"王は本。": 60.0, SOURCES[0]: 99.0, "王様は本を読みます。": 80.0}

    def estimate(sources, groups):
        return [np.array([scores[text] for text in group]) for group in groups]

    monkeypatch.setattr(lines, "_utility", lambda name, model: estimate)
    job = settings.TranslatorSettings(model=str(tuned), langs="en-ja", rerank=4)
    backend = Scripted(*scores, "王様は本を読みます。")
    task = job.task(backend, EN_JA, n_best=4)
    assert (task.search.samples, task.search.epsilon) == (4, 0.02)
    (ranked,) = lines.translate_n_best(backend, task, job, SOURCES[:1], int)
    assert [each.score for each in ranked] == [80, 60, 99]
    beams = job.model_copy(update={"beam": 6}).task(backend, EN_JA).search
    assert (beams.beam, beams.n_best, beams.samples) == (6, 4, 0)


def test_beams_are_reranked_by_a_comet_model(tuned, models, tmp_path):  # noqa: F811
    options = {"model": tuned, "langs": "en-ja", "length_ratio": 0.1, "beam": 4}
    (beams,) = llmmt.Translator(**options).n_best(SOURCES[:1], 4)
    texts, kiwi = [beam.text for beam in beams], str(models / "kiwi")
    (scores,) = qe_utility(kiwi)(SOURCES[:1], [texts])
    options |= {"rerank": 4, "qe_model": kiwi, "n_best": 4, "out": tmp_path / "out"}
    manifest = llmmt.translate(write_lines(tmp_path / "in", SOURCES[:1]), **options)
    found = {x["text"]: x["score"] for x in json.loads(options["out"].read_bytes())["translations"]}
    assert found == pytest.approx(dict(zip(texts, scores, strict=True)), abs=1e-3)
    assert [(x.metric, x.by) for x in recorded(manifest)] == [("qe", "rerank")]
    assert "qe_model" in manifest.inputs


@pytest.mark.parametrize("search", [{}, {"beam": 2}, {"mbr": 4, "utility": "chrf"}])
def test_translations_from_before_these_settings_stay_fresh(tuned, tmp_path, search):
    usual = {"source": write_lines(tmp_path / "in", SOURCES), "out": tmp_path / "out"}
    job = stage.TranslateJob(model=str(tuned), langs="en-ja", **usual, **search)
    new = ("temperature", "rerank", "qe_model", "n_best", "server", "server_fields", "model_folder")
    stored = {name: x for name, x in job.output().wanted.settings.items() if name not in new}
    inputs = job.output().wanted.inputs
    earlier = Manifest(stage="translate", settings=stored | {"epsilon": 0.02}, inputs=inputs)
    assert job.output().changes(earlier) == []
    assert job.model_copy(update={"temperature": 0.5, "beam": None}).output().changes(earlier)
