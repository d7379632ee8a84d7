"""Alignment's gradients and sampling, against plain fp32 PyTorch."""

import json

import pytest
import torch

import llmmt
from llmmt.stages.doctor.training import REVEAL_GRADIENT, TOLERANCES, gradient_errors
from llmmt.tokens.tokenizer import load_tokenizer
from tests.train.reference import load, padded_loss

_PROMPT = {"langs": "en-ja", "prompts": {"en-ja": "{source}="}, "start_token": False}


@pytest.mark.parametrize("family", ["neox", "llama"])
def test_cpo_gradients(causal_lm, pairs, tmp_path, family):
    folder, out = causal_lm(family), tmp_path / "out"
    triples = [(*pairs[n], pairs[n].target[:4] + pairs[n + 9].target) for n in range(9)]
    records = [dict(zip(("source", "chosen", "rejected"), x, strict=True)) for x in triples]
    (tmp_path / "triples.json").write_text(json.dumps(records))
    job = {"method": "cpo", "tune": "full", "reward": "chrf", "precision": "bf16", "micro_batch": 5}
    manifest = llmmt.align(
        tmp_path / "triples.json", model=folder, out=out, **job | _PROMPT | REVEAL_GRADIENT
    )
    assert set(manifest.results["details"]["short_cuts"].values()) == {"on"}

    model, tokenizer, margins, chosen = load(folder), load_tokenizer(folder), [], []
    for source, *texts in triples:
        prompt, *outputs = tokenizer.encode([f"{source}=", *texts])
        examples = [(prompt, [*output, tokenizer.end_id]) for output in outputs]
        good, bad = (-padded_loss(model, [x]) * len(x[1]) for x in examples)
        margins.append(0.1 * (good - bad))
        chosen.append(examples[0])
    preference = -torch.nn.functional.logsigmoid(torch.stack(margins)).mean()
    (preference + padded_loss(model, chosen)).backward()
    errors = gradient_errors(model, load(out))
    assert {name: x for name, x in errors.items() if not x < TOLERANCES["bf16"]} == {}


def test_grpo_follows_a_reward_for_short_outputs(tiny_llama, pairs, tmp_path):
    tuning = {"method": "full", "max_steps": 150, "batch_size": 16, "learning_rate": 1e-2}
    tuning |= {"prompts": {"ja-en": "{source}="}, "directions": "ja-en", "warmup": 10}
    llmmt.sft(pairs, langs="en-ja", model=tiny_llama, out=tmp_path / "tuned", **tuning)
    (tmp_path / "short.py").write_text("def f(outputs): return [1 - len(x) / 200 for x in outputs]")
    job = {"reward": f"{tmp_path / 'short.py'}:f", "beta": 0.01, "tune": "full", "langs": "en-ja"}
    job |= {"max_steps": 15, "batch_size": 8, "learning_rate": 3e-3}
    results = llmmt.align(pairs, model=tmp_path / "tuned", out=tmp_path / "out", **job).results
    assert results["length"] < 0.8 * results["length_before"]
