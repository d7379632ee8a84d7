"""The last step of training: the model card, and the files for other runtimes."""

from llmmt.convert.card import CARD, base_model, model_card
from llmmt.convert.portable import write_companions
from llmmt.convert.tokenizer import misread_text
from llmmt.metrics.optimised import inherit
from llmmt.models.folders import ModelFolder
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.tokens.prompts import Prompts


def finish_trained(draft: Draft, source: ModelFolder, prompts: Prompts | None = None) -> None:
    """Complete a causal LM's folder, once `draft` has the run's results."""
    write_companions(draft.path, source, prompts)  # an earlier release may have saved the weights
    is_converted = source.tokenizer.definition.suffix != ".json"
    if is_converted and (text := misread_text(source.tokenizer, draft.path)):
        say(f"Outside llmmt, this model's tokenizer will read {text!r} differently.")
    write_card(draft, source.name)


def write_card(draft: Draft, parent: str | None) -> None:
    """`parent` is the model that training began with, unless it began with random weights."""
    manifest = draft.manifest
    manifest.results.setdefault("details", {})["base_model"] = parent and base_model(parent)
    if parent:
        inherit(manifest, ModelFolder(parent).path)
    name = draft.work.name.removesuffix(".partial")
    card = model_card(ModelFolder(str(draft.path)), name, manifest)
    (draft.path / CARD).write_text(card, encoding="utf-8")
