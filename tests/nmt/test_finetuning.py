import json
import subprocess
from pathlib import Path

import pytest
import torch

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import one_line
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.loading import open_backend
from llmmt.decode.search import Search
from llmmt.models import precision
from llmmt.models.folders import ModelFolder
from tests.decode import run_cards
from tests.decode.test_portable import TRANSFORMERS_4
from tests.nmt.families import FAMILIES, plain_loss

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


def greedy(folder, sources):
    """llmmt's translations, each with the request that gives the card's code as many tokens."""
    backend = open_backend(ModelFolder(str(folder)), "fp32", None)
    task = TranslationOptions(Langs("en", "ja"), Search(1), 0.1)
    texts = [best.text for (best,) in backend.translate(sources, task, lambda count: None)]
    limits = [r.limit - backend.decoder().defaults.forced for r in backend.requests(sources, task)]
    return texts, list(zip(sources, limits, strict=True))


@pytest.mark.parametrize("kind", FAMILIES)
def test_fine_tuning_and_export_agree_with_transformers(
    request, kind, pairs, tmp_path, monkeypatch
):
    model, dev, tuned = request.getfixturevalue(kind), pairs[100:106], tmp_path / "tuned"
    job = {"langs": "en-ja", "max_steps": 6, "batch_size": 24, "learning_rate": 0.1, "dropout": 0}
    results = llmmt.nmt_train(pairs[:48], dev=dev, model=model, out=tuned, **job).results
    after = plain_loss(kind, tuned, dev)
    assert results["dev_loss"] == pytest.approx(after, rel=1e-4)
    assert after < plain_loss(kind, model, dev)
    assert f"Its base model is `{model.name}`" in (tuned / "README.md").read_text()
    assert "| updates | 6 |" in (tuned / "README.md").read_text()

    llmmt.export(model=str(tuned), out=tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    expected, requests = greedy(tuned, [pair.source for pair in dev[:2]])
    for folder in (tuned, tmp_path / "export"):
        found = run_cards.run_card(folder, "transformers", requests)
        assert list(map(one_line, found)) == expected


@pytest.mark.skipif(not Path(TRANSFORMERS_4).exists(), reason="run `make comet` for transformers 4")
def test_tuned_models_translate_the_same_in_transformers_4(request, pairs, tmp_path):
    expected, jobs, file = {}, [], tmp_path / "jobs.json"
    for kind in ("opus", "m2m100", "madlad"):  # others need a newer protobuf than COMET allows
        model = request.getfixturevalue(kind)
        llmmt.nmt_train(pairs[:8], langs="en-ja", model=model, max_steps=1, out=tmp_path / kind)
        expected[kind], requests = greedy(tmp_path / kind, [pair.source for pair in pairs[:2]])
        jobs.append([str(tmp_path / kind), "transformers", requests])
    file.write_text(json.dumps(jobs))
    subprocess.run([TRANSFORMERS_4, run_cards.__file__, file], check=True)
    found = [list(map(one_line, texts)) for texts in json.loads(file.read_text())]
    assert dict(zip(expected, found, strict=True)) == expected


def test_its_own_model_learns_a_new_style_from_a_few_pairs(trained, unseen, tmp_path):
    asked = [
        Pair(source, target.replace("。", "か。").replace("かか", "か"))
        for source, target in unseen
    ]
    write_pairs(tmp_path / "style.tsv", asked[:30])
    job = {"langs": "en-ja", "max_steps": 20, "learning_rate": 1e-3, "out": tmp_path / "tuned"}
    llmmt.nmt_train(tmp_path / "style.tsv", model=trained, dev=asked[30:34], **job)
    sources = [pair.source for pair in unseen[34:] if not pair.source.endswith("?")]
    before, after = (llmmt.Translator(m, langs="en-ja")(sources) for m in (trained, job["out"]))
    assert not any(text.endswith("か。") for text in before)
    assert all(text.endswith("か。") for text in after)


def test_what_cannot_be_fine_tuned_so_is_refused(trained, tiny_neox, corpus_file, tmp_path):
    for changes, message in [
        ({"model": tiny_neox}, "`llmmt sft` fine-tunes language models"),
        ({"size": "big"}, "Leave size out"),
        ({"langs": "en-de"}, "translates en-ja, not en-de"),
    ]:
        job = {"langs": "en-ja", "model": trained, "out": tmp_path / "out"} | changes
        with pytest.raises(llmmt.LlmmtError, match=message):
            llmmt.nmt_train(corpus_file, **job)


@pytest.mark.parametrize(("bf16_loss", "expected"), [(4.0, "bf16"), (6.0, "fp32")])
def test_auto_takes_the_precision_that_keeps_the_loss(
    bf16_loss, expected, opus, pairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(precision, "compute_dtype", lambda *_: torch.bfloat16)  # as on a GPU
    monkeypatch.setattr(precision, "_cached_losses", lambda *_: precision.Losses(bf16_loss, 4.0))
    job = {"langs": "en-ja", "model": opus, "out": tmp_path / "tuned", "max_steps": 1}
    assert llmmt.nmt_train(pairs[:48], **job).results["details"]["precision"] == expected
