"""The tokens that a causal LM says end its output."""

from llmmt.models.folders import GENERATION_CONFIG, ModelFolder
from llmmt.runtime.files import read_json


def declared_end_tokens(folder: ModelFolder) -> list[int]:
    """The end tokens of the tokenizer, generation_config.json and config.json, in that order."""
    generation = [
        read_json(each.path / GENERATION_CONFIG) for each in (folder, folder.base) if each
    ]
    ids: list[int | None] = [folder.tokenizer.end_id]
    for config in (*generation, folder.config, folder.config.get("text_config", {})):
        declared = config.get("eos_token_id")
        ids += declared if isinstance(declared, list) else [declared]
    # A config may keep its class's default, which lies outside this vocabulary.
    size = len(folder.tokenizer)
    return [id_ for id_ in dict.fromkeys(ids) if id_ is not None and 0 <= id_ < size]
