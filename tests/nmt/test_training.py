import json
from itertools import count

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.models.architecture import COMPONENTS, SIZES, component_of
from llmmt.models.transformer import new_transformer
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import deepspeed_launcher, run_launched
from llmmt.stages.nmt_train import NmtTrainJob
from llmmt.tokens.joint import JointVocabulary, read_frequencies
from llmmt.tokens.lessons import Translating

SMALL = {"size": "tiny", "width": 16, "feed_forward": 32, "batch_size": 8, "max_steps": 2}
STILL = {"learning_rate": 1e-30}
PARTS = {
    "embeddings": "model.shared.weight",
    "encoder": "model.encoder.layers.1.fc1.weight",
    "cross-attention": "model.decoder.layers.0.encoder_attn_layer_norm.weight",
    "decoder": "model.decoder.layers.0.self_attn.q_proj.weight",
}


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory, corpus_file):
    out = tmp_path_factory.mktemp("vocabulary") / "bpe"
    llmmt.nmt_vocabulary(corpus_file, langs="en-ja", vocabulary_size=600, out=out)
    return out


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    out = tmp_path_factory.mktemp("parent") / "zipf"
    llmmt.nmt_pretrain(out=out, vocabulary_size=590, tokens=4000, row_length=16, seed=9, **SMALL)
    return out


@pytest.fixture
def train(tmp_path, corpus_file, vocabulary):
    def run(name, **options):
        options = {"langs": "en-ja", "vocabulary": vocabulary} | SMALL | options
        llmmt.nmt_train(corpus_file, out=tmp_path / name, **options)
        return tmp_path / name

    return run


def test_a_tiny_model_learns_to_translate(trained, unseen):
    sources, references = zip(*unseen, strict=True)
    found = llmmt.Translator(trained, langs="en-ja")(sources)
    assert np.mean(np.array(found) == np.array(references)) > 0.7
    results = json.loads((trained / "manifest.json").read_text())["results"]
    assert (results["pairs"], results["held_out"], len(results["kept_update"])) == (2850, 150, 2)


def test_the_vocabulary_counts_its_corpus(vocabulary, pairs):
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(str(vocabulary / "source.spm"))
    ids = [id_ for pair in pairs for side in pair for id_ in pieces.encode(side)]
    assert read_frequencies(vocabulary).tolist() == np.bincount(ids, minlength=600).tolist()
    text = "Ｇrüße 😀 </s> <mask>"
    ids = JointVocabulary.open(vocabulary).encode([text]).ids.tolist()
    assert min(ids) >= 4
    assert pieces.decode(ids) == text


def test_the_components_cover_every_parameter_once():
    model = new_transformer(SIZES["tiny"], 300, 0.1)
    width, wide, sizes = 128, 512, dict.fromkeys(COMPONENTS, 0)
    for name, parameter in model.named_parameters():
        sizes[component_of(name)] += parameter.numel() * parameter.requires_grad
    attention = 4 * (width * width + width) + 2 * width
    feed_forward = 2 * width * wide + wide + width + 2 * width
    assert sizes == {
        "embeddings": 300 * width,
        "encoder": 2 * (attention + feed_forward),
        "cross-attention": 2 * attention,
        "decoder": 2 * (attention + feed_forward),
    }


def test_untransferred_weights_are_fresh(train, parent):
    fresh, given = weights(train("fresh", **STILL)), weights(parent)
    child = weights(train("child", pretrained=parent, transfer="cross-attention,encoder", **STILL))
    for name, value in child.items():
        origin = given if ".encoder.layers" in name or "encoder_attn" in name else fresh
        torch.testing.assert_close(value, origin[name], atol=1e-12, rtol=0)
    assert not any(torch.equal(fresh[name], given[name]) for name in PARTS.values())


def test_embeddings_are_assigned_by_frequency(train, parent, vocabulary, pairs, tmp_path):
    write_pairs(tmp_path / "dev.tsv", [("Hello.", "こんにちは。")])
    child = train("child", pretrained=parent, dev=tmp_path / "dev.tsv", freeze="embeddings")
    counts = read_frequencies(vocabulary)
    ranked = [0, 1, 2, 3, *sorted(range(4, 600), key=lambda id_: -counts[id_])]
    table = weights(child)[PARTS["embeddings"]]
    assert torch.equal(table[ranked[:590]], weights(parent)[PARTS["embeddings"]])
    assert json.loads((child / "manifest.json").read_text())["results"]["fresh_embeddings"] == 10


@pytest.mark.parametrize("frozen", ["encoder", "cross-attention,decoder"])
def test_only_frozen_weights_stay(train, parent, frozen):
    child, given = weights(train("child", pretrained=parent, freeze=frozen)), weights(parent)
    for part in ("encoder", "cross-attention", "decoder"):
        same = all(torch.equal(child[n], given[n]) for n in child if component_of(n) == part)
        assert same == (part in frozen.split(","))


def test_pairs_that_overlap_the_dev_set_are_removed(tmp_path, corpus_file, pairs):
    write_pairs(tmp_path / "dev.tsv", [(a.upper(), "別の文。") for a, _ in pairs[:7]])
    options = {"langs": "en-ja", "dev": tmp_path / "dev.tsv", "vocabulary_size": 600} | SMALL
    results = llmmt.nmt_train(corpus_file, out=tmp_path / "model", **options).results
    assert (results["pairs"], results["dev_overlap"], results["dev_pairs"]) == (393, 7, 7)


def test_training_stops_when_dev_loss_stops_falling(train):
    folder = train("model", max_steps=50, eval_every=1, patience=3, **STILL)
    assert json.loads((folder / "manifest.json").read_text())["results"]["updates"] == 4


@pytest.mark.parametrize("objective", ["ae", "mass"])
def test_both_languages_get_half_of_the_pretraining_text(tmp_path, pairs, vocabulary, objective):
    (tmp_path / "en").write_text("\n".join(pair.source for pair in pairs))
    (tmp_path / "ja").write_text("\n".join(pair.target for pair in pairs[:100]), encoding="utf-8")
    texts = {"source_text": tmp_path / "en", "target_text": tmp_path / "ja", "data": "both"}
    options = {"vocabulary": vocabulary, "objective": objective, "out": tmp_path / "model"}
    results = llmmt.nmt_pretrain(**texts, **options, **SMALL).results
    japanese = JointVocabulary.open(vocabulary).encode([pair.target for pair in pairs[:100]])
    assert results["tokens_an_epoch"] == pytest.approx(2 * len(japanese.ids), rel=0.02)


def test_unigram_rows_have_the_corpus_frequencies(tmp_path, vocabulary):
    counts = read_frequencies(vocabulary)
    options = {"data": "unigram", "tokens": int(counts.sum()), "row_length": 1} | SMALL
    llmmt.nmt_pretrain(vocabulary=vocabulary, out=tmp_path / "model", **options)
    assert read_frequencies(tmp_path / "model").tolist() == counts.tolist()


def test_a_model_of_little_known_languages_refuses_other_directions(train):
    folder = train("model", langs="bzd-cni")
    assert llmmt.Translator(folder, langs="bzd-cni")([""]) == [""]
    with pytest.raises(LlmmtError, match="translates bzd-cni, not cni-bzd"):
        llmmt.Translator(folder, langs="cni-bzd")


def test_bad_jobs_are_refused(train, parent, vocabulary, corpus_file, tmp_path):
    for options, message in [
        ({"freeze": "all"}, "nothing to train"),
        ({"transfer": "encoder"}, "needs a --pretrained"),
        ({"pretrained": vocabulary}, "not a finished"),
        ({"pretrained": parent, "width": 32}, "Leave the size out"),
        ({"heads": 3}, "cannot be cut"),
        ({"dev": corpus_file}, "overlaps the dev set"),
        ({"max_length": 1}, "Raise --max-length"),
        ({"vocabulary": None, "vocabulary_size": 300}, "raise --vocabulary-size"),
    ]:
        with pytest.raises(LlmmtError, match=message):
            train("model", **options)
    with pytest.raises(LlmmtError, match="needs --vocabulary"):
        llmmt.nmt_pretrain(data="unigram", out=tmp_path / "model")
    with pytest.raises(LlmmtError, match=r"has no source\.spm"):
        llmmt.Translator(parent, langs="en-ja")


def test_two_ranks_train_the_model_that_one_does(train, parent, corpus_file, vocabulary, tmp_path):
    options = {"pretrained": parent, "freeze": "encoder", "dropout": 0, "epsilon": 1e-3}
    alone = weights(train("alone", **options))
    places = {"corpus": corpus_file, "vocabulary": vocabulary, "out": tmp_path / "team"}
    job = NmtTrainJob.parse({"langs": "en-ja"} | places | SMALL | options)
    run_launched(deepspeed_launcher(2), "nmt_train", job, tmp_path)
    torch.testing.assert_close(weights(tmp_path / "team"), alone, atol=1e-5, rtol=0)


def test_an_interrupted_run_resumes_to_the_same_weights(train, monkeypatch):
    whole, lessons, calls = weights(train("whole", max_steps=4)), Translating.lessons, count()

    def interrupted(self, indices):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return lessons(self, indices)

    monkeypatch.setattr(Translating, "lessons", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("resumed", max_steps=4, save_every=2)
    torch.testing.assert_close(weights(train("resumed", max_steps=4)), whole, atol=0, rtol=0)
