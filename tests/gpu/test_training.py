"""Losses and gradients through the real stages, against plain fp32 PyTorch."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch
from peft import PeftModel
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from transformers import MarianMTModel

import llmmt
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.models.attention import flash_attention
from llmmt.runtime.launch import free_port
from llmmt.stages.doctor.training import REVEAL_GRADIENT, TOLERANCES, gradient_errors
from llmmt.tokens.seq2seq.vocabulary import END
from llmmt.train.log import Log
from tests.helpers import ROOT
from tests.train.launching import options
from tests.train.reference import flat, load, padded_loss, relative_error, row_examples


@pytest.fixture(scope="module")
def neox(causal_lm):
    return causal_lm("neox")


@pytest.fixture(scope="module")
def llama(causal_lm):
    return causal_lm("llama")


@pytest.fixture(scope="module")
def rows(tmp_path_factory, neox, pairs):
    """Nine rows, the last of them short: too few for any to be held out."""
    folder = tmp_path_factory.mktemp("rows")
    write_pairs(folder / "pairs.tsv", pairs[:58])
    settings = {"langs": "en-ja", "tokenizer": neox, "length": 128}
    assert llmmt.pack(folder / "pairs.tsv", out=folder / "rows", **settings).results["rows"] == 9
    return folder / "rows"


@pytest.fixture
def job(neox, rows, tmp_path):
    """Every row in each update, in three passes."""
    settings = {"model": neox, "data": rows, "out": tmp_path / "out", "precision": "bf16"}
    return settings | {"batch_size": 9, "micro_batch": 3}


@pytest.fixture
def fp8(device):
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
        pytest.skip("this card has no FP8")


def check_update(before, after, loss, out, precision):
    """The run in `out` took `before` to `after`. `loss` is the plain one, of `before`."""
    results = json.loads((out / "manifest.json").read_text())["results"]
    loss.backward()
    errors = gradient_errors(before, after)
    print("largest error:", max(errors.values()))
    # Or else it is the plain path that was tested.
    assert set(results["details"]["short_cuts"].values()) == {"on"}
    assert results["train_loss"] == pytest.approx(loss.item(), rel=TOLERANCES[precision] / 100)
    assert {name: x for name, x in errors.items() if not x < TOLERANCES[precision]} == {}


def check_pretraining(job, precision):
    before = load(job["model"])
    loss = padded_loss(before, row_examples(job["data"]))
    check_update(before, load(job["out"]), loss, job["out"], precision)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("neox", {}),
        ("neox", {"recompute": 1}),
        ("neox", {"compile": False}),
        ("llama", {}),
        ("llama", {"precision": "fp32"}),
    ],
    ids=["neox", "checkpointing", "eager", "llama", "fp32"],
)
def test_pretraining_gradients(job, model, changes, request):
    job |= {"model": request.getfixturevalue(model)} | changes
    llmmt.pretrain(**job | REVEAL_GRADIENT)
    check_pretraining(job, job["precision"])


def test_fp8_gradients(job, fp8):
    llmmt.pretrain(**job | REVEAL_GRADIENT, fp8=True)
    check_pretraining(job, "fp8")


def test_fp8_gradients_of_long_rows(job, fp8, pairs, tmp_path):
    """With this many tokens in a pass, the weights' gradients are FP8 products too."""
    write_pairs(tmp_path / "pairs.tsv", pairs[:240])
    job |= {"data": tmp_path / "rows", "micro_batch": 9}
    packing = {"langs": "en-ja", "tokenizer": job["model"], "length": 512}
    assert llmmt.pack(tmp_path / "pairs.tsv", out=job["data"], **packing).results["rows"] == 9
    llmmt.pretrain(**job | REVEAL_GRADIENT, fp8=True)
    check_pretraining(job, "fp8")


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_losses_follow_plain_adamw(job, precision, request):
    """Several updates, so that stale weights, scales or gradients show."""
    if precision == "fp8":
        request.getfixturevalue("fp8")
    job |= {"max_steps": 6, "eval_every": 1, "learning_rate": 3e-4, "schedule": "wsd", "warmup": 0}
    curve = llmmt.pretrain(**job, weight_decay=0, fp8=precision == "fp8").results["details"][
        "curve"
    ]
    model, examples, expected = load(job["model"]), row_examples(job["data"]), []
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, (0.9, 0.95), weight_decay=0)
    for _ in range(6):
        loss = padded_loss(model, examples)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert expected[0] - expected[-1] > 0.5
    found = [point["train_loss"] for point in curve]
    print("largest error:", max(abs(a - b) for a, b in zip(found, expected, strict=True)))
    assert found == pytest.approx(expected, abs=TOLERANCES[precision] / 5)


@pytest.mark.parametrize(("model", "method"), [("llama", "full"), ("neox", "lora")])
def test_packed_sft_gradients(model, method, pairs, tmp_path, request):
    model, out = request.getfixturevalue(model), tmp_path / "out"
    uneven = [Pair(source, target * (1 + n % 7)) for n, (source, target) in enumerate(pairs[:19])]
    write_pairs(tmp_path / "pairs.tsv", uneven)
    job = {"model": model, "langs": "en-ja", "directions": "en-ja", "method": method, "out": out}
    job |= {"micro_batch": 10, "lora_dropout": 0, "precision": "bf16"}
    llmmt.sft(tmp_path / "pairs.tsv", **job | REVEAL_GRADIENT)

    def trained():
        if method == "full":
            return load(out)
        return PeftModel.from_pretrained(load(model), out, is_trainable=True, torch_device="cpu")

    before = load(model) if method == "full" else trained()
    for name, parameter in before.named_parameters():
        if "lora_B" in name:  # it began at zero, which left lora_A with no gradient
            parameter.data.zero_()
    encode = partial(
        Tokenizer.from_file(str(model / "tokenizer.json")).encode, add_special_tokens=False
    )
    prompt = "Translate this from English to Japanese:\nEnglish: {}\nJapanese:"
    examples = [([0, *encode(prompt.format(s)).ids], [*encode(t).ids, 1]) for s, t in uneven]
    check_update(before, trained(), padded_loss(before, examples), out, "bf16")


def test_variable_length_attention_with_dropout(device):
    """With one-hot values, the output is the attention weights, and so shows the dropout mask."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        pytest.skip("this device has no variable-length flash attention")
    torch.manual_seed(0)
    query, key, d_output = torch.randn(3, 64, 2, 64).bfloat16()
    inputs = query, key, torch.eye(64)[:, None].repeat(1, 2, 1)
    ours = [x.to(device, torch.bfloat16).requires_grad_() for x in inputs]
    bounds = torch.tensor([0, 5, 40, 64], dtype=torch.int32, device=device)
    output = flash_attention(*ours, bounds, 64, 0.25, None)
    found = torch.autograd.grad(output, ours, d_output.to(device))

    plain = [x.float().requires_grad_() for x in inputs]
    allowed = torch.block_diag(*(torch.ones(n, n) for n in (5, 35, 24))).tril().bool()
    scores = torch.einsum("qhd,khd->hqk", *plain[:2]).masked_fill(~allowed, -torch.inf) / 8
    kept = output.detach().cpu().transpose(0, 1) != 0
    mixed = torch.einsum("hqk,khd->qhd", scores.softmax(-1) * kept / 0.75, plain[2])
    expected = torch.autograd.grad(mixed, plain, d_output.float())
    assert kept[:, allowed].float().mean().item() == pytest.approx(0.75, abs=0.05)
    for actual, wanted in zip((output, *found), (mixed, *expected), strict=True):
        assert relative_error(actual.detach().float().cpu(), wanted.detach()) < 0.03


def test_the_transformers_gradients(pairs, tmp_path):
    write_pairs(tmp_path / "pairs.tsv", pairs[:60])
    write_pairs(tmp_path / "dev.tsv", pairs[60:62])
    job = {"langs": "en-ja", "dev": tmp_path / "dev.tsv", "size": "tiny", "vocabulary_size": 500}
    job |= {"batch_size": 60, "micro_batch": 20, "dropout": 0, "precision": "bf16"}
    job |= REVEAL_GRADIENT
    still = {"learning_rate": 1e-30, "compile": False}
    llmmt.nmt_train(tmp_path / "pairs.tsv", out=tmp_path / "first", **job | still)
    llmmt.nmt_train(tmp_path / "pairs.tsv", out=tmp_path / "out", **job)
    before, after = (
        MarianMTModel.from_pretrained(tmp_path / name, dtype=torch.float32)
        for name in ("first", "out")
    )
    vocabulary, logits, targets = SentencePieceProcessor(str(tmp_path / "out/source.spm")), [], []
    for pair in pairs[:60]:
        source, target = ([*vocabulary.encode(side), END] for side in pair)
        logits.append(before(torch.tensor([source]), labels=torch.tensor([target])).logits[0])
        targets += target
    for name, parameter in before.named_parameters():
        parameter.requires_grad_("embed_positions" not in name)
    loss = torch.nn.functional.cross_entropy(
        torch.cat(logits), torch.tensor(targets), label_smoothing=0.1
    )
    check_update(before, after, loss, tmp_path / "out", "bf16")


def test_a_resumed_run_with_dropout_ends_as_an_unbroken_one(job, tmp_path, monkeypatch):
    """Not bit for bit: a GPU's attention kernels add in no fixed order."""
    job |= {"max_steps": 6, "batch_size": 6, "learning_rate": 1e-3, "dropout": 0.1, "recompute": 1}
    llmmt.pretrain(**job | {"out": tmp_path / "unbroken"})
    steps, update = [], Log.update

    def stop_once(log, step, *rest):
        steps.append(step)
        if step == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        update(log, step, *rest)

    monkeypatch.setattr(Log, "update", stop_once)
    with pytest.raises(llmmt.LlmmtError, match="Stopped as asked"):
        llmmt.pretrain(**job)
    llmmt.pretrain(**job)
    assert steps == [1, 2, 3, 4, 5, 6]
    start, resumed, unbroken = map(load, (job["model"], job["out"], tmp_path / "unbroken"))
    assert relative_error(flat(resumed) - flat(start), flat(unbroken) - flat(start)) < 0.05


@pytest.mark.parametrize("zero", ["zero2", "zero3", "zero2-offload"])
def test_zero_gradients_under_the_launcher(job, device, zero):
    ranks = min(2, torch.cuda.device_count()) if device.type == "cuda" else 2
    cards = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0,1").split(",")[:ranks]
    chosen = ["--include", f"localhost:{','.join(cards)}"]
    words = [sys.executable, "-m", "deepspeed.launcher.runner", "--master_port", free_port()]
    words += chosen if device.type == "cuda" else ["--num_accelerators", ranks]
    words += ["--master_addr", "127.0.0.1", ROOT / "launch/pretrain.py", "--deepspeed", zero]
    subprocess.run([*map(str, words), *options(job | REVEAL_GRADIENT)], check=True, timeout=400)
    check_pretraining(job, "bf16")
