"""The files beside a causal LM's weights that let other runtimes load it as llmmt does."""

from pathlib import Path

from llmmt.convert.tokenizer import save_portable
from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, ModelFolder
from llmmt.models.legacy_config import with_legacy_keys
from llmmt.runtime.files import read_json, write_json
from llmmt.tokens.prompts import Prompts

BASE_CONFIG = "base_config.json"
"""An adapter's copy of its base's config, kept if transformers 4 would misread the original."""


def write_companions(
    folder: Path, source: ModelFolder, prompts: Prompts | None, split_special_tokens: bool = False
) -> None:
    """Complete `folder`, which holds the weights of a model or an adapter made from `source`.

    It gets the tokenizer, the chat template, the prompts and a generation config for greedy
    search. With no `prompts`, those of `source` are kept.
    """
    tokenizer, prompts = source.tokenizer, prompts or Prompts.load(source.path)
    end_ids = prompts.end_ids(tokenizer) if prompts else declared_end_tokens(source)
    start = prompts.start_token if prompts and not prompts.chat else tokenizer.adds_start_token
    save_portable(tokenizer, folder, start, split_special_tokens)
    generation = {"bos_token_id": tokenizer.start_id, "eos_token_id": end_ids}
    write_json(folder / GENERATION_CONFIG, generation | {"pad_token_id": end_ids[0]})
    if prompts:
        prompts.save(folder)
    if (folder / CONFIG).exists():
        config = with_legacy_keys(read_json(folder / CONFIG))
        write_json(folder / CONFIG, config | {"use_cache": True})
    elif (folder / ADAPTER_CONFIG).exists():
        config = with_legacy_keys(source.config)
        if config != source.config:
            write_json(folder / BASE_CONFIG, config)
