"""Saves a whole model as an ordinary Hugging Face folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import GenerationConfig
from transformers.utils.logging import disable_progress_bar

from llmmt.models.folders import CONFIG
from llmmt.models.legacy_config import with_legacy_keys
from llmmt.runtime.files import read_json, write_json


def save_model(model: Any, trained: Mapping[nn.Parameter, Tensor], folder: Path) -> None:
    """`trained` has the whole value of each trainable parameter, which ZeRO may hold in parts."""
    state = model.state_dict(keep_vars=True)
    weights = {name: trained[v] if v in trained else v.detach() for name, v in state.items()}
    if not model.config.is_encoder_decoder:
        # transformers loads sampling options that it then refuses to save. llmmt uses none.
        names = ("bos_token_id", "eos_token_id", "pad_token_id")
        tokens = {name: getattr(model.generation_config, name) for name in names}
        model.generation_config = GenerationConfig(**tokens)
    disable_progress_bar()
    model.save_pretrained(folder, state_dict=weights)
    write_json(folder / CONFIG, with_legacy_keys(read_json(folder / CONFIG)))
