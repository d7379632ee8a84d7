import json
import shutil
from itertools import count

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.models.seq2seq.architecture import COMPONENTS, SIZES, component_of
from llmmt.models.seq2seq.transformer import new_transformer
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import deepspeed_launcher, run_launched
from llmmt.stages.nmt.train import NmtTrainJob
from llmmt.tokens.seq2seq.datasets import TranslationDataset
from llmmt.tokens.seq2seq.vocabulary import JointVocabulary, read_frequencies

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
    write_pairs(tmp_path / "dev.tsv", [(a.upper(), f"別の文：{b}") for a, b in pairs[:7]])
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
    places = {"corpus": corpus_file, "vocabulary": vocabulary, "out": tmp_path / "ranks"}
    job = NmtTrainJob.parse({"langs": "en-ja"} | places | SMALL | options)
    run_launched(deepspeed_launcher(2), "nmt_train", job, tmp_path)
    torch.testing.assert_close(weights(tmp_path / "ranks"), alone, atol=1e-5, rtol=0)


def test_an_interrupted_run_resumes_to_the_same_weights(train, monkeypatch):
    whole, examples, calls = (
        weights(train("whole", max_steps=4)),
        TranslationDataset.examples,
        count(),
    )

    def interrupted(self, indices):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return examples(self, indices)

    monkeypatch.setattr(TranslationDataset, "examples", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("resumed", max_steps=4, save_every=2)
    torch.testing.assert_close(weights(train("resumed", max_steps=4)), whole, atol=0, rtol=0)


def test_a_pretrained_shape_may_be_named_in_part(train, tmp_path):
    shape = {"size": None, "width": 12}  # which the eight heads of base do not divide
    llmmt.nmt_pretrain(out=tmp_path / "zipf", tokens=500, row_length=8, heads=3, **SMALL | shape)
    child = train("child", pretrained=tmp_path / "zipf", **shape)
    assert json.loads((child / "config.json").read_text())["encoder_attention_heads"] == 3


def test_a_recipe_refuses_shapes_that_differ_before_it_pretrains(tmp_path, corpus_file):
    system = {"kind": "transformer", "nmt_pretrain": {"size": "tiny"}, "nmt_train": {"size": "big"}}
    recipe = {"langs": "en-ja", "data": {"train": str(corpus_file)}, "systems": {"zipf": system}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe | {"tests": {"test": "test.tsv"}}))
    with pytest.raises(LlmmtError, match="Leave the size out"):
        llmmt.run(tmp_path / "recipe.yaml", out=tmp_path / "run", dry_run=True)


def test_a_model_for_two_variants_of_a_language_has_one_direction(train, tmp_path):
    folder = train("model", langs="pt-pt_br")
    with pytest.raises(LlmmtError, match="translates pt-pt_br, not pt_br-pt"):
        llmmt.Translator(folder, langs="pt_br-pt")
    llmmt.export(model=str(folder), out=tmp_path / "export")
    assert "--langs pt-pt_br" in (tmp_path / "export" / "README.md").read_text()


def test_an_emoticon_is_no_language_token(train, pairs, tmp_path):
    write_pairs(tmp_path / "chat.tsv", [(f"{a}>>_<<", f"{b}>><<") for a, b in pairs])
    llmmt.nmt_vocabulary(tmp_path / "chat.tsv", langs="en-ja", out=tmp_path / "chat")
    folder = train("model", vocabulary=tmp_path / "chat")
    tokens = json.loads((folder / "vocab.json").read_text())
    assert any(token.startswith(">>") and token.endswith("<<") for token in tokens)
    assert llmmt.Translator(folder, langs="en-ja")([""]) == [""]


def test_a_new_generation_config_makes_translations_stale(train, tmp_path):
    folder = train("model")
    (tmp_path / "source").write_text("The king.\n")
    job = {"model": str(folder), "langs": "en-ja", "out": tmp_path / "out"}
    before = llmmt.translate(tmp_path / "source", **job).inputs["model"]
    file = folder / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"num_beams": 1}))
    assert llmmt.translate(tmp_path / "source", **job).inputs["model"] != before


def test_damaged_files_are_named(train, vocabulary, tmp_path):
    model = train("model")
    for number, name in enumerate(["target.spm", "vocab.json", "generation_config.json"]):
        folder = shutil.copytree(model, tmp_path / f"model-{number}")
        (folder / name).write_text('{"cut')
        with pytest.raises(LlmmtError, match=folder.name):
            llmmt.Translator(folder, langs="en-ja")
    for name, data in {"source.spm": "source", "frequencies.json": "unigram"}.items():
        folder = shutil.copytree(vocabulary, tmp_path / data)
        (folder / name).write_text("[1, 2")
        options = {"data": data, "source_text": model / "manifest.json"} | SMALL
        with pytest.raises(LlmmtError, match=name):
            llmmt.nmt_pretrain(vocabulary=folder, out=tmp_path / "zipf", **options)


def test_bf16_trains_and_translates_with_recomputed_blocks(train, parent):
    options = {"pretrained": parent, "freeze": "embeddings,encoder", "dropout": 0}
    folders = train("fp32", **options), train("bf16", precision="bf16", recompute=4, **options)
    exact, rounded = (json.loads((f / "manifest.json").read_text())["results"] for f in folders)
    assert rounded["dev_loss"] == pytest.approx(exact["dev_loss"], rel=0.01)
    assert {value.dtype for value in weights(folders[1]).values()} == {torch.bfloat16}
    assert llmmt.Translator(folders[1], langs="en-ja", precision="bf16")(["The king."]) != [""]


@pytest.mark.parametrize(
    ("objective", "steps", "learnt"), [("ae", 2, False), ("ae", 250, True), ("mass", 2, False)]
)
def test_pretraining_says_if_it_has_not_learnt_its_task(tmp_path, capsys, objective, steps, learnt):
    task = {"objective": objective, "vocabulary_size": 300, "zipf_exponent": 2.5, "row_length": 2}
    size = SMALL | {"width": 32, "max_steps": steps, "batch_size": 32, "dropout": 0}
    results = llmmt.nmt_pretrain(out=tmp_path / "model", tokens=20_000, **task, **size).results
    assert results["learnt_its_task"] is learnt
    assert ("has not learnt" in capsys.readouterr().err) is not learnt
