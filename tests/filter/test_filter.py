import os
import re
import shutil
import socket
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.metrics.similarity import Similarity


@pytest.fixture(scope="module")
def cosines(lealla, pairs):
    """As LEALLA's model card computes them."""
    tokenizer, model = AutoTokenizer.from_pretrained(lealla), AutoModel.from_pretrained(lealla)
    sides = (
        tokenizer(list(x), padding=True, return_tensors="pt") for x in zip(*pairs, strict=True)
    )
    with torch.no_grad():
        return torch.cosine_similarity(*(model(**side).pooler_output for side in sides)).numpy()


@pytest.fixture
def run(corpus_file, lealla, tmp_path):
    defaults = {"corpus": corpus_file, "langs": "en-ja", "encoder": str(lealla)}
    return lambda **changes: llmmt.filter(**defaults | {"out": tmp_path / "kept.tsv"} | changes)


@pytest.fixture
def embedded(monkeypatch):
    seen, embed = [], Similarity._compute
    monkeypatch.setattr(Similarity, "_compute", lambda s, x, y: seen.extend(x) or embed(s, x, y))
    return seen


def rows(path):
    return [tuple(line.split("\t")) for line in path.read_text(encoding="utf-8").splitlines()]


def within(pairs, cosines, low, high):
    return [pair for pair, cosine in zip(pairs, cosines, strict=True) if low <= cosine < high]


def test_lealla_has_the_papers_band(run, pairs, cosines, tmp_path):
    results = run().results
    expected = within(pairs, cosines, 0.4, 0.95)
    assert 0 < len(expected) < len(pairs)
    assert rows(tmp_path / "kept.tsv") == expected
    assert (results["min"], results["max"], results["kept"]) == (0.4, 0.95, len(expected))
    assert results["below_min"] == (cosines < 0.4).sum()
    assert sum(results["details"]["histogram"]["counts"]) == len(pairs)
    near = results["details"]["near_min"]
    assert [example["kept"] for example in near] == [False] * 5 + [True] * 5
    assert near[5]["source"] == pairs[np.where(cosines >= 0.4, cosines, 9).argmin()].source


def test_the_band_holds_its_min_and_not_its_max(run, monkeypatch):
    values = np.float32([0.25, 0.5, 0.625, 0.75])
    monkeypatch.setattr(Similarity, "_compute", lambda _, pairs, __: np.resize(values, len(pairs)))
    results = run(min=0.5, max=0.75).results
    assert (results["below_min"], results["kept"], results["above_max"]) == (100, 200, 100)


def test_stored_cosines_serve_other_thresholds_outputs_and_rules(
    run, embedded, pairs, cosines, corpus_file, tmp_path
):
    run()
    assert embedded == pairs
    moved = shutil.copy(corpus_file, tmp_path / "moved.tsv")
    run(corpus=moved, min=0.5, max=0.7, rules="none", out=tmp_path / "other.tsv")
    assert embedded == pairs
    assert rows(tmp_path / "other.tsv") == within(pairs, cosines, 0.5, 0.7)
    run(pooling="mean", min=-1)
    assert len(embedded) == 2 * len(pairs)


def test_an_interrupted_job_embeds_only_the_shards_it_lacks(
    run, embedded, pairs, cosines, monkeypatch, tmp_path
):
    monkeypatch.setattr("llmmt.stages.data.filter._SAMPLE_PAIRS", 50)
    embed = Similarity._compute

    def embed_two_shards(*arguments):
        if len(embedded) == 50 + 200:
            raise KeyboardInterrupt
        return embed(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Similarity, "_compute", embed_two_shards)
        with pytest.raises(KeyboardInterrupt):
            run(shard_size=100)
    assert not (tmp_path / "kept.tsv").exists()
    embedded.clear()
    run(shard_size=100)
    assert embedded == pairs[200:]
    assert rows(tmp_path / "kept.tsv") == within(pairs, cosines, 0.4, 0.95)


def test_rules_come_before_embedding_and_rejects_are_kept(run, embedded, pairs, tmp_path):
    bad = {
        "duplicate": pairs[0],
        "empty_side": Pair("Alone.", ""),
        "copy": Pair("Same words.", "Same words."),
        "ratio": Pair("Yes.", pairs[1].target * 6),
        "language": Pair(pairs[2].source, "Das ist gar kein japanischer Satz, sondern Deutsch."),
    }
    write_pairs(tmp_path / "dirty.tsv", [*pairs[:10], *bad.values(), *pairs[10:20]])
    results = run(corpus=tmp_path / "dirty.tsv", min=-1, max=2).results
    assert embedded == rows(tmp_path / "kept.tsv") == pairs[:20]
    assert [results[reason] for reason in ["read", *bad]] == [25, 1, 1, 1, 1, 1]
    rejected = [(*pair, reason, "") for reason, pair in bad.items()]
    assert rows(tmp_path / "kept.tsv.rejected.tsv") == [("en", "ja", "reason", "cosine"), *rejected]
    assert run(corpus=tmp_path / "dirty.tsv", encoder="none", rules="copy").results["kept"] == 23


@pytest.mark.parametrize("noise", [0, 0.3])
def test_another_encoders_band_follows_the_noise(run, pairs, monkeypatch, capsys, tmp_path, noise):
    """The two distributions overlap, so no fixed quantile of the mismatches would pass both."""
    true, rng = set(pairs[int(noise * len(pairs)) :]), np.random.default_rng(0)
    cosine = cache(lambda pair: rng.normal(0.58 if pair in true else 0.25, 0.1))
    monkeypatch.setattr(Similarity, "_compute", lambda _, x, __: np.float32([*map(cosine, x)]))
    results = run(pooling="mean").results
    kept = set(rows(tmp_path / "kept.tsv"))
    assert len(true - kept) < (0.12 if noise else 0.02) * len(true)
    assert len(kept - true) <= 0.1 * noise * len(pairs)
    said = capsys.readouterr().err
    assert f"keeping {results['min']} <= cosine < 0.999" in said
    assert int(re.search(r"about (\d+)%", said)[1]) == pytest.approx(100 * noise, abs=8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"min": 0.9, "max": 0.5}, "must be below max"),
        ({"min": 0.99}, "Give both"),
        ({"min": 0.999, "max": 1}, "No pair has"),
        ({"min": -1, "max": -0.9, "shard_size": 50}, "No pair in a sample has"),
        ({"encoder": "none", "min": 0.5}, "needs an encoder"),
        ({"encoder": "./no/such/model"}, "no such folder"),
        ({"corpus": "absent.tsv"}, "no such file"),
    ],
)
def test_bad_input_leaves_earlier_output_alone(run, tmp_path, changes, message):
    run()
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(LlmmtError, match=message):
        run(**changes)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_edited_rejects_are_not_replaced_unasked(run, tmp_path):
    run(encoder="none")
    rejected = tmp_path / "kept.tsv.rejected.tsv"
    with rejected.open("a") as file:
        file.write("a note of mine\n")
    with pytest.raises(LlmmtError, match=r"rejected\.tsv.*--overwrite"):
        run(encoder="none", rules="copy")
    assert "mine" in rejected.read_text()
    run(encoder="none", rules="copy", overwrite=True)
    assert "mine" not in rejected.read_text()


def test_two_ranks_share_the_shards(corpus_file, lealla, pairs, cosines, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable, "-m", "llmmt", "filter", corpus_file, "--langs", "en-ja"]
    words += ["--encoder", lealla, "--shard-size", "90", "--out", tmp_path / "kept.tsv"]
    launcher = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    ranks = []
    for rank in "01":
        own = {"RANK": rank, "LOCAL_RANK": rank, "LLMMT_CACHE": str(tmp_path / rank)}
        environment = os.environ | launcher | own | {"GLOO_SOCKET_IFNAME": "lo"}
        ranks.append(subprocess.Popen([*words, f"--local_rank={rank}"], env=environment))
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert rows(tmp_path / "kept.tsv") == within(pairs, cosines, 0.4, 0.95)
    assert len(list((tmp_path / "1").glob("cosines/*/*"))) == 2
