"""Getting a causal LM ready to train: what pretraining, fine-tuning and planning share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from llmmt.models.fast import use_fp8
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import empty_causal_lm, load_causal_lm, load_config
from llmmt.models.lora import Lora
from llmmt.models.objective import NextTokenLoss
from llmmt.models.saving import save_model
from llmmt.models.size import ModelSize
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.tokens.prompts import Prompts
from llmmt.train.settings import TrainSettings


def size_of(folder: ModelFolder, lora: Lora | None) -> ModelSize:
    """From the config alone, so that a job that cannot fit is told before any download."""
    meta = torch.device("meta")
    model = empty_causal_lm(folder, torch.float32, meta)
    if lora:
        with meta:
            lora.attach(model)
    return ModelSize.of(model)


@dataclass(frozen=True)
class TrainableModel:
    objective: NextTokenLoss
    saved_as: Any
    """The model, or PEFT's wrapper around it."""
    folder: ModelFolder
    prompts: Prompts | None

    def save(self, weights: Mapping[torch.nn.Parameter, torch.Tensor], folder: Path) -> None:
        save_model(self.saved_as, weights, folder)
        self.folder.tokenizer.copy_to(folder)
        if self.prompts:
            self.prompts.save(folder)


def load_trainable(
    folder: ModelFolder,
    settings: TrainSettings,
    longest_row: int,
    lora: Lora | None = None,
    prompts: Prompts | None = None,
    random_weights: bool = False,
) -> TrainableModel:
    device = default_device()
    torch.manual_seed(settings.seed)
    load = empty_causal_lm if random_weights else load_causal_lm
    model = load(
        folder, compute_dtype(settings.precision, device), device, **_dropouts(folder, settings)
    )
    model.requires_grad_(True)  # merging an adapter leaves a model frozen
    objective, saved_as = NextTokenLoss(model, longest_row), model
    if settings.fp8:
        use_fp8(model, device)
    if lora:
        # The adapter names its base; a relative path would hold only in this working directory.
        local = Path(folder.name).expanduser()
        model.name_or_path = str(local.resolve()) if local.is_dir() else folder.name
        saved_as = lora.attach(model)
    return TrainableModel(objective, saved_as, folder, prompts)


def _dropouts(folder: ModelFolder, settings: TrainSettings) -> dict[str, float]:
    if settings.dropout is None:
        return {}
    rates = [
        key
        for key, value in load_config(folder).to_dict().items()
        if key.endswith(("dropout", "pdrop", "dropout_prob")) and isinstance(value, int | float)
    ]
    if settings.dropout and not rates:
        raise LlmmtError(f"{folder.name} has no dropout to set. Leave --dropout out.")
    return dict.fromkeys(rates, settings.dropout)
