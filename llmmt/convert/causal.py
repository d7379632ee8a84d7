"""Exports a causal LM for other runtimes, and checks the export against the original."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch

from llmmt.convert.portable import write_companions
from llmmt.convert.tokenizer import PROBES, misread_text
from llmmt.decode.causal.ct2 import CausalCTranslate2
from llmmt.models.folders import CONFIG, GENERATION_CONFIG, ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.models.saving import save_model
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import write_json
from llmmt.runtime.progress import say
from llmmt.tokens.chat import ChatTemplate
from llmmt.tokens.prompts import SOURCE, Prompts
from llmmt.tokens.tokenizer import load_tokenizer

TYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}
_LOG_PROBABILITY_TOLERANCE = 0.02


def write_hugging_face(source: ModelFolder, folder: Path, weights: str) -> None:
    _save(_merged(source).to(getattr(torch, TYPES[weights])), source, folder)


def write_ctranslate2(source: ModelFolder, folder: Path, weights: str, work: Path) -> None:
    model, merged = _merged(source), work / "merged"
    _save(model, source, merged)
    probe = source.tokenizer.encode([" ".join(PROBES)])[0][: min(64, source.max_length or 64)]
    expected = _log_probabilities(model, probe)
    del model

    # The converter ignores some settings, such as GPT-NeoX's rotary base. Only fp32 shows that.
    _convert(merged, folder, "float32", source.max_length)
    converted = CausalCTranslate2(folder, "fp32", None, on_cpu=True)  # its wheels need CUDA 12
    scores = converted.generator.score_batch([converted.spell(probe)])[0].log_probs
    del converted
    require_same_scores(scores, expected, source)
    if weights != "fp32":
        _convert(merged, folder, TYPES[weights], source.max_length)

    load_tokenizer(merged).copy_to(folder)
    shutil.copyfile(merged / GENERATION_CONFIG, folder / GENERATION_CONFIG)
    if prompts := Prompts.load(merged):
        prompts.save(folder)


def require_same_scores(scores: list[float], expected: torch.Tensor, source: ModelFolder) -> None:
    gap = (torch.tensor(scores) - expected).abs().mean().item()
    if not gap < _LOG_PROBABILITY_TOLERANCE:
        raise LlmmtError(
            f"CTranslate2 does not compute what {source.name} does: log-probabilities differ by "
            f"{gap:.2g} on average. Use --format hf."
        )


def _merged(source: ModelFolder) -> Any:
    """In fp32, so that an adapter's small changes are not rounded before they are added."""
    return load_causal_lm(source, torch.float32, torch.device("cpu"))


def _save(model: Any, source: ModelFolder, folder: Path) -> None:
    tokenizer, prompts = source.tokenizer, Prompts.load(source.path)
    save_model(model, {}, folder)
    needs_special_tokens = ChatTemplate.of(tokenizer) or (
        prompts and prompts.holds_special_tokens(tokenizer)
    )
    write_companions(folder, source, prompts, split_special_tokens=not needs_special_tokens)
    templates = prompts.templates.values() if prompts else []
    texts = [template.replace(SOURCE, probe) for template in templates for probe in PROBES]
    if text := misread_text(tokenizer, folder, texts):
        raise LlmmtError(
            f"transformers would read {text!r} differently from the tokenizer in "
            f"{tokenizer.folder}, so an export would mistranslate. Use the model with llmmt itself."
        )
    if misread_text(tokenizer, folder, texts, auto=True):
        say(
            "export: AutoTokenizer replaces this model type's tokenizer with one that differs. "
            "Load it with PreTrainedTokenizerFast, as the model card does."
        )


@torch.no_grad()
def _log_probabilities(model: Any, ids: list[int]) -> torch.Tensor:
    row = torch.tensor(ids)
    return model(row[None]).logits[0, :-1].log_softmax(-1).gather(-1, row[1:, None])[:, 0]


def _convert(merged: Path, folder: Path, quantization: str, max_length: int | None) -> None:
    from ctranslate2.converters import TransformersConverter

    shutil.rmtree(folder)
    try:
        TransformersConverter(str(merged)).convert(str(folder), quantization=quantization)
    except (ValueError, NotImplementedError) as error:
        raise LlmmtError(f"CTranslate2 cannot convert this model: {error}") from None
    config = json.loads((folder / CONFIG).read_bytes())
    for name in ("bos_token", "unk_token"):  # CTranslate2 does not load without them
        config[name] = config[name] or config["eos_token"]
    config["max_position_embeddings"] = max_length
    write_json(folder / CONFIG, config)
