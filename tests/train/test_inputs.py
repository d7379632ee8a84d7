"""What reaches training, and what makes a trained model stale."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import llmmt
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.tokens.rows import Mixture, PackedRows, Source
from llmmt.train.worker import Worker
from tests.helpers import save_tiny_model

QUICK = {"langs": "en-ja", "directions": "en-ja", "max_steps": 1, "batch_size": 4}


def rewrite_weights(model, change):
    weights = load_file(model / "model.safetensors")
    save_file(change(weights), model / "model.safetensors", {"format": "pt"})


def test_held_out_rows_are_never_trained_on(tiny_neox, corpus_file, tmp_path, monkeypatch):
    llmmt.pack(corpus_file, langs="en-ja", tokenizer=tiny_neox, length=64, out=tmp_path / "rows")
    seen, loss = {True: set(), False: set()}, Worker._loss

    def watched(worker, batch):
        seen[torch.is_grad_enabled()] |= {tuple(row) for row in batch["ids"] if row.any()}
        return loss(worker, batch)

    monkeypatch.setattr(Worker, "_loss", watched)
    llmmt.pretrain(model=tiny_neox, data=tmp_path / "rows", out=tmp_path / "out")
    assert seen[False]
    assert len(seen[True]) + len(seen[False]) == len(PackedRows.open(tmp_path / "rows"))
    assert not seen[True] & seen[False]


def test_a_small_weight_gets_through_all_rows_over_the_epochs(packed):
    rows = PackedRows.open(packed)
    mixture = Mixture([Source(rows, range(9), per_epoch=3)])
    assert [mixture[n].tolist() for n in range(9)] == [rows[n].tolist() for n in range(9)]


def test_held_out_and_overlong_pairs_are_left_out_and_counted(tiny_neox, tmp_path):
    pairs = [Pair(f"I see {n} houses.", f"家が{n}軒見えます。") for n in range(100)]
    write_pairs(tmp_path / "pairs.tsv", [*pairs, Pair("It is long.", "本" * 300)])
    done = llmmt.sft(tmp_path / "pairs.tsv", model=tiny_neox, out=tmp_path / "out", **QUICK)
    counts = [done.results[name] for name in ("examples en-ja", "dev_examples", "too_long")]
    assert counts == [95, 5, 1]


def test_changed_weights_or_a_changed_second_corpus_are_noticed(
    rinna_tokenizer, uneven_file, pairs, tmp_path
):
    base, more = save_tiny_model(tmp_path / "base", rinna_tokenizer), tmp_path / "more.tsv"
    job = QUICK | {"model": base, "also": {"ja-en": more}, "out": tmp_path / "out"}
    write_pairs(more, [pair.reversed for pair in pairs[:5]])
    llmmt.sft(uneven_file, **job)
    write_pairs(more, [pair.reversed for pair in pairs[:6]])
    rewrite_weights(base, lambda weights: {name: -value for name, value in weights.items()})
    with pytest.raises(llmmt.LlmmtError, match="also ja-en changed; the contents of model changed"):
        llmmt.sft(uneven_file, **job)


def test_missing_weights_are_not_filled_at_random(tiny_neox, tmp_path):
    model = shutil.copytree(tiny_neox, tmp_path / "model")
    rewrite_weights(model, lambda weights: {n: x for n, x in weights.items() if ".1.mlp" not in n})
    with pytest.raises(llmmt.LlmmtError, match="lacks 4 of its weights"):
        load_causal_lm(ModelFolder(str(model)), torch.float32, torch.device("cpu"))


def test_fp8_is_refused_for_rows_that_its_kernels_cannot_take(tiny_neox):
    with pytest.raises(llmmt.LlmmtError, match="multiple of 16"):
        llmmt.plan(model=tiny_neox, card="h100", fp8=True, length=100)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"intermediate_size": 128}, "another shape"), ({"hidden_size": 30}, "not divisible")],
)
def test_a_config_that_does_not_fit_is_named(change, message, tiny_neox, tmp_path):
    config = shutil.copytree(tiny_neox, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(llmmt.LlmmtError, match=message):
        load_causal_lm(ModelFolder(str(config.parent)), torch.float32, torch.device("cpu"))
