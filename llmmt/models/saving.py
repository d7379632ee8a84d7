"""Saving a model in training as an ordinary Hugging Face or PEFT folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers.utils.logging import disable_progress_bar


def save_model(model: Any, trained: Mapping[nn.Parameter, Tensor], folder: Path) -> None:
    """`trained` has the whole value of each trainable parameter, which ZeRO may hold in parts."""
    state = model.state_dict(keep_vars=True)
    weights = {name: trained[v] if v in trained else v.detach() for name, v in state.items()}
    is_adapter = hasattr(model, "peft_config")
    # Left to decide, PEFT asks the hub about the base model.
    options = {"save_embedding_layers": False} if is_adapter else {}
    disable_progress_bar()
    model.save_pretrained(folder, state_dict=weights, **options)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's empty model card
