"""The files beside a causal LM's weights that let other runtimes load it as llmmt does."""

from functools import partial
from pathlib import Path

from llmmt.convert.tokenizer import save_portable
from llmmt.corpus.languages import Langs
from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, ModelFolder
from llmmt.models.legacy_config import with_legacy_keys
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json, write_json
from llmmt.tokens.prompts import Prompts, untrained_prompts

BASE_CONFIG = "base_config.json"
"""An adapter's copy of its base's config, kept if transformers 4 would misread the original."""
ANY_DIRECTION = Langs("en", "ja")


def write_companions(
    folder: Path, source: ModelFolder, prompts: Prompts | None, split_special_tokens: bool = False
) -> None:
    """Complete `folder`, which holds the weights of a model or an adapter made from `source`.

    It gets the tokenizer, the chat template, the prompts and a generation config for greedy
    search. With no `prompts`, those of `source` are kept.
    """
    tokenizer, prompts = source.tokenizer, prompts or Prompts.load(source.path)
    end_ids = (prompts or usual_prompts(source, ANY_DIRECTION)).end_ids(tokenizer)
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


def usual_prompts(model: ModelFolder, langs: Langs) -> Prompts:
    """What `llmmt translate` gives a model that it has not fine-tuned.

    If llmmt cannot use its chat template, the prompt is plain: saving must not fail over that.
    """
    tokenizer, end_tokens = model.tokenizer, declared_end_tokens(model)
    untrained = partial(untrained_prompts, tokenizer, end_tokens)
    try:
        return untrained(chat_template=True).extended(tokenizer, {langs: None}, None)
    except LlmmtError:
        return untrained(chat_template=False).extended(tokenizer, {langs: None}, None)
