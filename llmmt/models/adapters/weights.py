"""Reading and writing an adapter's weights.

PEFT only warns when an adapter's keys do not match the model, and the base model then answers in
its place. Here every weight must arrive, or the adapter is refused.
"""

import copy
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from peft import (
    PeftConfig,
    get_peft_model,
    get_peft_model_state_dict,
    load_peft_weights,
    set_peft_model_state_dict,
)
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel

from llmmt.models.folders import ADAPTER_CONFIG, ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.hub import pinned

_PEFT_PREFIX = "base_model.model."
# What torch.compile, FSDP and activation checkpointing put into keys, and PEFT's adapter name.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_(fsdp|checkpoint)_wrapped_module|default)(\.|$)")
# What stands before the text model, under DDP and in the layouts of multimodal checkpoints.
_PREFIXES = re.compile(r"^((base_model|module|model|language_model)\.)+")


def wrap(model: PreTrainedModel, config: Any, fp32: bool = False) -> Any:
    """Put an untrained adapter's layers into `model`, and return PEFT's wrapper around it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Model has `tie_word_embeddings")  # merging unties them
        warnings.filterwarnings("ignore", "fan_in_fan_out is set")  # PEFT corrects it itself
        return get_peft_model(model, config, autocast_adapter_dtype=fp32)


def load_adapter(model: PreTrainedModel, folder: ModelFolder, dropout: float | None = None) -> Any:
    """Put the adapter in `folder` into `model`, unmerged, and return PEFT's wrapper around it.

    With a `dropout` it is ready to train; with none it is frozen, and in fp32 for merging.
    On the meta device it gets only the layers.
    """
    config, stored = _read_config(folder), _read_weights(folder)
    weights = _renamed(stored, model, folder)
    _rename_targets(config, weights, is_renamed=weights.keys() != stored.keys())
    _fit_vocabulary(model, weights)
    config.base_model_name_or_path, config.inference_mode = None, dropout is None
    if dropout is not None and not getattr(config, "target_parameters", None):
        config.lora_dropout = dropout  # PEFT has no dropout for adapters on bare parameters
    try:
        adapted = wrap(model, config, fp32=config.inference_mode)
        if model.device.type == "meta":
            return adapted
        report = set_peft_model_state_dict(adapted, weights)
    except (ValueError, KeyError, RuntimeError) as error:
        raise _misfit(folder, " ".join(str(error).split())[:300]) from None
    own = {name for name, _ in adapted.named_parameters() if "default" in name.split(".")}
    if missing := sorted(own.intersection(report.missing_keys)):
        raise _misfit(folder, f"it lacks {len(missing)} of its weights, such as {missing[0]}")
    if report.unexpected_keys:
        raise _misfit(folder, f"the model has no place for {report.unexpected_keys[0]}")
    return adapted


def save_adapter(
    adapted: Any,
    trained: Mapping[nn.Parameter, Tensor],
    folder: Path,
    source: ModelFolder,
    text_model_path: str | None,
) -> None:
    """Write PEFT's two files for an adapter that was trained on `source`, or from it.

    `trained` has the whole value of each trainable parameter, which ZeRO may hold in parts.
    `text_model_path` is where a multimodal base keeps its text model, so that PEFT finds it there.
    """
    model, base = adapted.get_base_model(), source.base or source
    named = adapted.named_parameters(remove_duplicate=False)
    state = {name: trained.get(parameter, parameter) for name, parameter in named}
    # Left to decide, PEFT asks the hub about the base model.
    weights = get_peft_model_state_dict(adapted, state, save_embedding_layers=False)
    if source.base:  # it may also hold frozen weights, such as the embeddings of added tokens
        weights = _renamed(_read_weights(source), model, source) | weights
    config = copy.deepcopy(adapted.active_peft_config)
    config.base_model_name_or_path, config.revision = pinned(base.name)
    config.inference_mode = True
    if text_model_path:
        inner = re.compile(rf"^({re.escape(_PEFT_PREFIX)})?{model.base_model_prefix}\.")
        outer = rf"\1{text_model_path}."
        weights = {inner.sub(outer, key): value for key, value in weights.items()}
        # By their whole paths, since a vision tower has layers of the same names.
        config.target_modules = {inner.sub(outer, name) for name in adapted.targeted_module_names}
        config.layers_to_transform = config.layers_pattern = None
    config.save_pretrained(folder)
    weights = {key: value.detach().cpu().contiguous().clone() for key, value in weights.items()}
    save_file(weights, folder / "adapter_model.safetensors", {"format": "pt"})


def _read_config(folder: ModelFolder) -> Any:
    try:
        config = PeftConfig.from_pretrained(str(folder.path))
    except (ValueError, KeyError, TypeError) as error:
        raise LlmmtError(
            f"{folder.path / ADAPTER_CONFIG} is not a config that PEFT can use ({error}). "
            "Mend it, or upgrade peft."
        ) from None
    changes_weights = not (
        config.is_prompt_learning
        or config.is_adaption_prompt
        or getattr(config, "alora_invocation_tokens", None)
    )
    if not changes_weights or config.task_type not in (None, "CAUSAL_LM"):
        raise LlmmtError(
            f"{folder.name} is a {config.peft_type.value} adapter for {config.task_type}. llmmt "
            "takes adapters that can be merged into a causal language model, such as LoRA and DoRA."
        )
    return config


def _read_weights(folder: ModelFolder) -> dict[str, Tensor]:
    if not any(file.stem == "adapter_model" for file in folder.weights):
        raise LlmmtError(f"{folder.name} has no adapter_model.safetensors. Copy it again.")
    try:
        weights = load_peft_weights(str(folder.weights[0].parent), device="cpu")
    except (OSError, SafetensorError, UnpicklingError, RuntimeError, EOFError) as error:
        raise LlmmtError(f"{folder.name} cannot be loaded: {error}. Copy it again.") from None
    if not weights or not all(weight.numel() for weight in weights.values()):
        raise LlmmtError(
            f"{folder.name} is an empty adapter. That happens when one is saved under ZeRO-3 or "
            "FSDP without gathering its weights. Save it again from its checkpoint."
        )
    if broken := [key for key, weight in weights.items() if not weight.isfinite().all()]:
        raise LlmmtError(f"{folder.name}: {broken[0]} holds NaN or infinity. Train it again.")
    return weights


def _renamed(
    weights: Mapping[str, Tensor], model: PreTrainedModel, folder: ModelFolder
) -> dict[str, Tensor]:
    """The weights under the keys that PEFT expects for `model`, whatever prefix they had."""
    outer, inner = (dict(part.named_children()) for part in (model, model.base_model))
    renamed = {}
    for key, weight in weights.items():
        path = _PREFIXES.sub("", _WRAPPERS.sub("", key).rstrip("."))
        first = path.partition(".")[0]
        if first in inner:
            renamed[f"{_PEFT_PREFIX}{model.base_model_prefix}.{path}"] = weight
        elif first in outer or not folder.is_multimodal or "language_model" in key:
            renamed[f"{_PEFT_PREFIX}{path}"] = weight
        # The rest adapts a vision or audio tower, which text never passes through.
    if not renamed:
        raise _misfit(folder, f"none of its weights, such as {min(weights)}, is in the text model")
    return renamed


def _rename_targets(config: Any, weights: Mapping[str, Tensor], is_renamed: bool) -> None:
    """PEFT matches the names in a config by their ends, so it is enough to drop their prefixes."""
    for field in ("target_modules", "exclude_modules", "modules_to_save"):
        if isinstance(names := getattr(config, field, None), set | list):
            setattr(config, field, type(names)(_PREFIXES.sub("", name) for name in names))
    for field in ("rank_pattern", "alpha_pattern"):
        if patterns := getattr(config, field, None):
            unescaped = {p.lstrip("^").replace("\\.", "."): value for p, value in patterns.items()}
            setattr(config, field, {_PREFIXES.sub("", p): value for p, value in unescaped.items()})
    if is_renamed and isinstance(getattr(config, "target_modules", None), str):
        # A regular expression over the old paths, so only the keys tell what it matched.
        layers = {key.partition(".lora_")[0] for key in weights if ".lora_" in key}
        config.target_modules = {_PREFIXES.sub("", layer) for layer in layers}


def _fit_vocabulary(model: PreTrainedModel, weights: Mapping[str, Tensor]) -> None:
    """An adapter that was trained with added tokens carries the whole embedding matrix."""
    embeddings = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embeddings)
    for key in (f"{_PEFT_PREFIX}{path}.weight", f"{_PEFT_PREFIX}{path}.base_layer.weight"):
        if key in weights and len(weights[key]) != embeddings.num_embeddings:
            model.resize_token_embeddings(len(weights[key]), mean_resizing=False)


def _misfit(folder: ModelFolder, reason: str) -> LlmmtError:
    assert folder.base
    return LlmmtError(
        f"The adapter {folder.name} does not fit {folder.base.name}: {reason.rstrip('.')}. Check "
        f"base_model_name_or_path in its {ADAPTER_CONFIG}, or copy the adapter again."
    )
