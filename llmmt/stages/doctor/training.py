"""Checks the gradients of real `pretrain` and `sft` runs against plain PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from llmmt.corpus.generated import generate_pairs
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import write_pairs
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.manifest import Manifest
from llmmt.stages.data.pack import pack
from llmmt.stages.doctor import plain, random_models
from llmmt.stages.doctor.findings import ANOTHER_TORCH, Finding
from llmmt.stages.llm.pretrain import pretrain
from llmmt.stages.llm.sft.stage import sft
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.rows import PackedRows
from llmmt.tokens.tokenizer import load_tokenizer

_STEP = 1e4
REVEAL_GRADIENT = {"epsilon": 1e9, "learning_rate": 1e9 * _STEP, "weight_decay": 0, "clip": 0}
REVEAL_GRADIENT |= {"max_steps": 1}
"""With this epsilon, AdamW's first step is plain gradient descent. The step is so long that even
weights saved in bf16 show the gradient."""
TOLERANCES = {"fp32": 1e-3, "bf16": 0.15, "fp8": 0.25}
"""For the relative error of one parameter's gradient. Rounding gives under half of each."""
_LANGS = Langs("en", "ja")
_PAIRS = generate_pairs(400, seed=0)


class _Trial(NamedTuple):
    errors: dict[str, float]
    manifest: Manifest


def gradient_errors(before: nn.Module, after: nn.Module) -> dict[str, float]:
    """By parameter, how far a REVEAL_GRADIENT update is from the gradients that `before` holds."""
    plain_gradients: Mapping[str, Tensor] = {
        name: p.grad for name, p in before.named_parameters() if p.grad is not None
    }
    # Some gradients are zero but for rounding, such as that of a key's bias.
    floor = 0.01 * torch.stack([x.norm() for x in plain_gradients.values()]).mean()
    errors = {}
    for name, expected in plain_gradients.items():
        found = (before.get_parameter(name) - after.get_parameter(name)).detach() / _STEP
        error = (found - expected).norm() / expected.norm().clamp(min=floor)
        errors[name] = error.nan_to_num(torch.inf).item()
    return errors


def check_training(work: Path) -> Finding:
    precision = "bf16" if compute_dtype("auto", default_device()) == torch.bfloat16 else "fp32"
    runs = {
        "pretraining": _pretrain(work / "pretrain", precision=precision),
        "packed fine-tuning": _fine_tune(work / "sft", precision=precision),
    }
    return _verdict(runs, precision, f"Try --no-compile or --precision fp32. {ANOTHER_TORCH}")


def check_fp8(work: Path) -> Finding:
    device = default_device()
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 9):
        return Finding(status="skipped", detail="This device has no FP8.")
    runs = {"pretraining": _pretrain(work, precision="bf16", fp8=True)}
    return _verdict(runs, "fp8", "Leave --fp8 out.")


def _verdict(runs: dict[str, _Trial], precision: str, remedy: str) -> Finding:
    figures = {name: max(run.errors.values()) for name, run in runs.items()}
    used: dict[str, str] = {}
    for name, (errors, manifest) in runs.items():
        if figures[name] > TOLERANCES[precision]:
            worst = max(errors, key=errors.__getitem__)
            detail = (
                f"In {precision} {name}, the gradient of {worst} is off by {errors[worst]:.0%}."
            )
            return Finding(status="fault", detail=detail, remedy=remedy, figures=figures)
        short_cuts = manifest.results["details"]["short_cuts"]
        if off := [f"{short_cut} ({why})" for short_cut, why in short_cuts.items() if why != "on"]:
            return Finding(
                status="fault",
                detail=f"In {precision} {name}, these were turned off: {'; '.join(off)}.",
                remedy=f"Jobs train rightly without them, but more slowly. {ANOTHER_TORCH}",
                figures=figures,
            )
        used |= short_cuts
    detail = (
        f"In {precision}, the gradients of {' and '.join(runs)} are within "
        f"{max(figures.values()):.1g} of plain fp32's, with {', '.join(used)}."
    )
    return Finding(status="ok", detail=detail, figures=figures)


def _save_model(work: Path, shape: Mapping[str, Any]) -> Path:
    """In bf16, so that every precision starts from the same values."""
    texts = (side for pair in _PAIRS for side in pair)
    return random_models.save_causal_lm(work / "model", texts, shape, torch.bfloat16)


def _errors_on(examples: list[tuple[list[int], int]], work: Path) -> dict[str, float]:
    before = plain.with_gradients(work / "model", examples)
    return gradient_errors(before, plain.causal_lm(work / "out"))


def _pretrain(work: Path, **settings: Any) -> _Trial:
    model = _save_model(work, random_models.NEOX)
    write_pairs(work / "pairs.tsv", _PAIRS[:50])  # too few rows for any to be held out
    pack(work / "pairs.tsv", langs=_LANGS, tokenizer=model, length=128, out=work / "rows")
    job = {"model": model, "data": work / "rows", "micro_batch": 4, "out": work / "out"}
    manifest = pretrain(**job, **settings, **REVEAL_GRADIENT)
    rows = PackedRows.open(work / "rows")
    examples = [(ids[:n].tolist(), 1) for ids, n in zip(rows.ids, rows.lengths, strict=True)]
    return _Trial(_errors_on(examples, work), manifest)


def _fine_tune(work: Path, **settings: Any) -> _Trial:
    model, pairs = _save_model(work, random_models.LLAMA), _PAIRS[:16]
    write_pairs(work / "pairs.tsv", pairs)
    job = {"model": model, "langs": _LANGS, "directions": "en-ja", "method": "full"}
    manifest = sft(
        work / "pairs.tsv", micro_batch=8, out=work / "out", **job, **settings, **REVEAL_GRADIENT
    )
    tokenizer, (sources, targets) = load_tokenizer(model), zip(*pairs, strict=True)
    prompts = Prompts.for_directions([_LANGS], {}).encode(tokenizer, _LANGS, sources)
    examples = [
        ([*prompt, *target, tokenizer.end_id], len(prompt))
        for prompt, target in zip(prompts, tokenizer.encode(targets), strict=True)
    ]
    return _Trial(_errors_on(examples, work), manifest)
