"""The model card of a trained folder or an export."""

import math
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import indent

import yaml

from llmmt.convert.samples import seq2seq_sample, transformers_sample, vllm_sample
from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs, bare_code
from llmmt.decode.seq2seq.backend import seq2seq_tokenizer
from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.tokens.prompts import Prompts, untrained_prompts

CARD = "README.md"
_SETTINGS = ("method", "batch_size", "learning_rate", "schedule", "warmup", "weight_decay", "seed")
_LORA_SETTINGS = ("lora_rank", "lora_alpha", "lora_dropout")


def model_card(
    model: ModelFolder,
    name: str,
    training: Manifest | None,
    exported_for: str | None = None,
    weights: str | None = None,
) -> str:
    """The card of the folder `name`, which is `model` itself or its export for another library."""
    own = Prompts.load(model.path)
    directions = list(own.templates) if own else []
    kind = f"fine-tuned to translate {' and '.join(directions)}" if own else "not fine-tuned"
    if model.is_seq2seq:
        trained = training and training.stage == "nmt train" and training.settings["langs"]
        directions = [trained] if trained else seq2seq_tokenizer(model).directions
        kind = f"trained to translate {' and '.join(directions) or 'several languages'}"
    langs = Langs.stored(directions[0]) if directions else _pretrained_direction(training)
    as_adapter = bool(model.base) and not exported_for
    base = _base_in(training) if training else base_model(model.name)
    codes = {code for pair in directions for code in Langs.stored(pair) if code[:2] != "x_"}
    metadata = {
        "library_name": exported_for or ("peft" if as_adapter else "transformers"),
        "pipeline_tag": "translation" if own or model.is_seq2seq else "text-generation",
        "language": sorted(set(map(bare_code, codes))),
        "tags": ["llmmt"],
    } | ({"base_model": base} if base and "/" in base else {})
    summary = [
        "A LoRA adapter for a" if as_adapter else "A",
        f"`{model.config['model_type']}` model, {kind}.",
        *([f"Its base model is `{base}`."] if base else []),
        *([f"Its weights are {weights}."] if weights else []),
        "The licences of its base model and of its training data apply to it.",
    ]
    sections = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {name}",
        " ".join(summary),
        f"    llmmt translate --model {name} --langs {langs} < in > out",
    ]
    if not model.is_seq2seq:
        prompts = own or _usual_prompts(model, langs)
        sections += _prompt_sections(prompts)
        if exported_for != "ctranslate2":
            sections += _sample_sections(model, name, prompts, as_adapter)
    elif exported_for != "ctranslate2":
        with suppress(UnknownDirection):  # a multilingual model may lack the example's direction
            sample = seq2seq_sample(model, name, langs)
            sections += ["## With transformers", f"```python\n{sample}\n```"]
    return "\n\n".join(sections + (_training_sections(training) if training else [])) + "\n"


def training_record(model: ModelFolder) -> Manifest | None:
    """The manifest of the run that trained `model`, if llmmt did."""
    record = _manifest(model.path)
    return record if record and "updates" in record.results else None


def base_model(name: str, seen: tuple[str, ...] = ()) -> str | None:
    """What the model `name` was first made from: a hub name, or the last part of a folder's path.

    None if llmmt made it from random weights. The rest of a user's path stays off the card.
    """
    folder = Path(name).expanduser()
    if name not in seen and (record := _manifest(folder)):
        return _base_in(record, (*seen, name))
    if cached := re.search(r"models--([^/]+?)--([^/]+)/snapshots/", name):
        return f"{cached[1]}/{cached[2]}"
    on_hub = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(@.+)?", name)
    return on_hub[1] if on_hub and not folder.exists() else folder.resolve().name


def _base_in(record: Manifest, seen: tuple[str, ...] = ()) -> str | None:
    if "base_model" in (details := record.results.get("details", {})):
        return details["base_model"]
    parent = record.settings.get("model")
    return base_model(parent, seen) if parent else None


def _manifest(folder: Path) -> Manifest | None:
    with suppress(OSError, LlmmtError):  # there is none, or it is another program's
        return Manifest.read(folder / MANIFEST)
    return None


def _pretrained_direction(training: Manifest | None) -> Langs:
    """The direction to show for a model that has no prompts: that of its rows, if they are here."""
    for folder in training.settings.get("data", []) if training else []:
        if (rows := _manifest(Path(folder))) and "langs" in rows.settings:
            layout = rows.settings.get("layout") or ""
            return Langs.stored(layout if "-" in layout else rows.settings["langs"])
    return Langs("en", "ja")


def _usual_prompts(model: ModelFolder, langs: Langs) -> Prompts:
    """What `llmmt translate` gives a model that it has not fine-tuned.

    If llmmt cannot use its chat template, the prompt is plain: saving must not fail over that.
    """
    tokenizer, end_tokens = model.tokenizer, declared_end_tokens(model)
    untrained = partial(untrained_prompts, tokenizer, end_tokens)
    try:
        return untrained(chat_template=True).extended(tokenizer, {langs: None}, None)
    except LlmmtError:
        return untrained(chat_template=False).extended(tokenizer, {langs: None}, None)


def _prompt_sections(prompts: Prompts) -> list[str]:
    advice = "In another runtime, use these exactly, with nothing after the last character."
    if prompts.chat:
        advice += " The chat template is already applied, so do not apply it again."
    sections = ["## Prompts", advice]
    for direction, template in prompts.templates.items():
        sections += [f"{direction}:", indent(template, "    ")]
    return sections


def _sample_sections(
    model: ModelFolder, name: str, prompts: Prompts, as_adapter: bool
) -> list[str]:
    served = f"{name}-merged" if as_adapter else name
    merging = ["Merge the adapter first:", f"    llmmt export --model {name} --out {served}"]
    return [
        "## With PEFT" if as_adapter else "## With transformers",
        f"```python\n{transformers_sample(model, name, prompts, as_adapter)}\n```",
        "## With vLLM",
        *(merging if as_adapter else []),
        f"```python\n{vllm_sample(model, served, prompts)}\n```",
    ]


def _training_sections(record: Manifest) -> list[str]:
    """The last training stage as it really ran. Its other settings hold the user's own paths."""
    results = record.results
    settings = record.settings | results.get("details", {}).get("settings", {})
    is_adapter = settings.get("method") in ("lora", "qlora")
    names = _SETTINGS + (_LORA_SETTINGS if is_adapter else ())
    figures = {name: settings[name] for name in names if settings.get(name) is not None}
    examples = [count for name, count in results.items() if name.startswith("examples ")]
    per_epoch = results.get("rows_an_epoch") or sum(examples)
    if per_epoch and record.stage in ("pretrain", "sft"):
        figures["epochs"] = results["updates"] / math.ceil(per_epoch / settings["batch_size"])
    figures |= {name: value for name, value in results.items() if type(value) in (int, float)}
    rows = [f"| {name.replace('_', ' ')} | {_show(value)} |" for name, value in figures.items()]
    return ["## Training", "\n".join([f"| `llmmt {record.stage}` | |", "|---|---|", *rows])]


def _show(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return str(value)
