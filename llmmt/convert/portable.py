"""The files beside a causal LM's weights that let other runtimes load it as llmmt does."""

from pathlib import Path

from llmmt.models.folders import ModelFolder
from llmmt.tokens.prompts import Prompts


def write_companions(folder: Path, source: ModelFolder, prompts: Prompts | None) -> None:
    """Complete `folder`, which holds the weights of a model or an adapter made from `source`."""
    source.tokenizer.copy_to(folder)
    if prompts:
        prompts.save(folder)
