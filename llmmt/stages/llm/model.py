"""Getting a causal LM ready to train: what every kind of training, and planning, share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from llmmt.convert.portable import write_companions
from llmmt.models import loading
from llmmt.models.adapters.calibration import calibrate
from llmmt.models.folders import ModelFolder
from llmmt.models.lora import Lora
from llmmt.models.objective import NextTokenLoss
from llmmt.models.precision import TokenRows
from llmmt.models.quantization import linear_layers
from llmmt.models.saving import save_model
from llmmt.models.size import ModelSize
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import OutputJob
from llmmt.runtime.progress import say
from llmmt.tokens.prompts import Prompts
from llmmt.train.settings import TrainSettings

Weights = Mapping[torch.nn.Parameter, torch.Tensor]


def size_of(folder: ModelFolder, lora: Lora | None) -> ModelSize:
    """From the config alone, so that a job that cannot fit is refused before any download."""
    meta = torch.device("meta")
    model = loading.empty_causal_lm(folder, torch.float32, meta)
    if not lora:
        return ModelSize.of(model)
    frozen = sum(layer.weight.numel() for layer in linear_layers(model).values())
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    with meta:
        lora.attach(model, folder)
    return replace(
        ModelSize.of(model),
        quantized=frozen if _is_four_bit(folder, lora) else 0,
        adapted_embeddings=ends != (model.get_input_embeddings(), model.get_output_embeddings()),
    )


@dataclass(frozen=True)
class TrainableModel:
    objective: NextTokenLoss
    save_weights: Callable[[Weights, Path], None]
    """Writes the whole model, or only its adapter."""
    folder: ModelFolder
    prompts: Prompts | None

    def save(self, weights: Weights, folder: Path) -> None:
        self.save_weights(weights, folder)
        write_companions(folder, self.folder, self.prompts)


def load_trainable(
    folder: ModelFolder,
    settings: TrainSettings,
    longest_row: int,
    lora: Lora | None = None,
    prompts: Prompts | None = None,
    examples: TokenRows | None = None,
    random_weights: bool = False,
    objective: Callable[[Any, int], NextTokenLoss] = NextTokenLoss,
) -> TrainableModel:
    """With `lora`, an adapter in `folder` is trained further. Without, it is merged first.

    `examples` are training rows, on which a new QLoRA adapter is calibrated.
    """
    device = default_device()
    dtype = compute_dtype(settings.precision, device)
    four_bit = lora is not None and _is_four_bit(folder, lora)
    if four_bit:
        load = loading.empty_four_bit if random_weights else loading.load_four_bit
    else:
        load = loading.empty_causal_lm if random_weights else loading.load_causal_lm
    source = folder.base if folder.base and lora else folder
    torch.manual_seed(settings.seed)
    model = load(source, dtype, device, **_dropouts(folder, settings))
    if lora:
        folder.check_base_unchanged()
        adapted = lora.attach(model, folder)
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.data = weight.data.to(dtype)  # beside 4-bit weights, PEFT makes them fp32
        if four_bit and examples is not None and not (folder.base or folder.is_four_bit):
            say("qlora: calibrating the adapter against the quantization error")
            calibrate(model, loading.load_as_stored(folder), examples)
        out = settings.out if isinstance(settings, OutputJob) else Path()
        save = _adapter_saver(adapted, folder, out, four_bit)
    else:
        model.requires_grad_(True)  # merging an adapter leaves a model frozen
        save = partial(save_model, model)
    return TrainableModel(objective(model, longest_row), save, folder, prompts)


def _is_four_bit(folder: ModelFolder, lora: Lora) -> bool:
    """A QLoRA adapter keeps its 4-bit weights: on others it would be another model."""
    return lora.four_bit or folder.is_four_bit


def _adapter_saver(
    adapted: Any, source: ModelFolder, out: Path, four_bit: bool
) -> Callable[[Weights, Path], None]:
    from llmmt.models.adapters.weights import save_adapter

    # Now, because saving runs beside training, and building a model changes torch's global state.
    text_model_path = loading.text_model_path(source)

    def save(weights: Weights, folder: Path) -> None:
        save_adapter(adapted, weights, folder, source, text_model_path)
        (source.base or source).as_origin(out, four_bit).write(folder)

    return save


def _dropouts(folder: ModelFolder, settings: TrainSettings) -> dict[str, float]:
    """The text model's config entries that --dropout replaces."""
    if settings.dropout is None:
        return {}
    rates = [
        key
        for key, value in loading.load_config(folder).to_dict().items()
        if key.endswith(("dropout", "pdrop", "dropout_prob")) and isinstance(value, int | float)
    ]
    if settings.dropout and not rates:
        raise LlmmtError(f"{folder.name} has no dropout to set. Leave --dropout out.")
    return dict.fromkeys(rates, settings.dropout)
