"""The model card of an export."""

from pathlib import Path
from textwrap import indent

import yaml

from llmmt.corpus.languages import Langs
from llmmt.decode.seq2seq.backend import seq2seq_tokenizer
from llmmt.models.folders import ModelFolder
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.tokens.prompts import Prompts


def model_card(source: ModelFolder, name: str, library: str, weights: str) -> str:
    prompts = Prompts.load(source.path)
    directions = list(prompts.templates) if prompts else []
    kind = f"fine-tuned to translate {' and '.join(directions)}" if prompts else "not fine-tuned"
    if source.is_seq2seq:
        directions = seq2seq_tokenizer(source).directions
        kind = f"trained to translate {' and '.join(directions) or 'several languages'}"
    metadata = {
        "library_name": library,
        "pipeline_tag": "translation" if prompts or source.is_seq2seq else "text-generation",
        "language": sorted({code for pair in directions for code in Langs.parse(pair)}),
        "tags": ["llmmt"],
    }
    sections = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {name}",
        f"A `{source.config['model_type']}` model, {kind}. Its weights are {weights}. "
        "The licences of its base model and of its training data apply to it.",
        f"    llmmt translate --model {name} --langs {(directions or ['en-ja'])[0]} < in > out",
        *(_prompt_sections(prompts) if prompts else []),
        *_training_sections(source),
    ]
    return "\n\n".join(sections) + "\n"


def _prompt_sections(prompts: Prompts) -> list[str]:
    sections = [
        "## Prompts",
        "In another runtime, use these exactly, with nothing after the last character, and stop "
        "at the end token. This folder's tokenizer adds the start token if the model needs it.",
    ]
    for direction, template in prompts.templates.items():
        sections += [f"{direction}:", indent(template, "    ")]
    return sections


def _training_sections(source: ModelFolder) -> list[str]:
    """The last training stage's numbers. Its other settings hold the user's own paths."""
    path: Path = source.path / MANIFEST
    if not path.exists():
        return []
    manifest = Manifest.read(path)
    rows = [
        f"| {name.replace('_', ' ')} | {value:g} |"
        for name, value in (manifest.settings | manifest.results).items()
        if type(value) in (int, float)
    ]
    table = "\n".join([f"| `llmmt {manifest.stage}` | |", "|---|---|", *rows])
    return ["## Training", table] if rows else []
