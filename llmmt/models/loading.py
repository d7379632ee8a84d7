"""Loading causal language models."""

from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import logging as transformers_logging

from llmmt.models.folders import CONFIG, ModelFolder
from llmmt.runtime.errors import LlmmtError


def load_config(folder: ModelFolder, **overrides: Any) -> Any:
    kind = folder.config.get("model_type")
    made_for = folder.config.get("architectures") or ["ForCausalLM"]
    # BERT and its kin have a causal class too, but their weights were not trained for it.
    generates = made_for[0].endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration"))
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or not generates:
        raise LlmmtError(
            f"{folder.name} ({made_for[0]}, of type {kind}) is not a causal language model that "
            "transformers knows. Choose another model, or upgrade transformers."
        )
    if folder.base:
        return load_config(folder.base, **overrides)
    try:
        return AutoConfig.from_pretrained(folder.path, trust_remote_code=False, **overrides)
    except (StrictDataclassError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise LlmmtError(f"{folder.path / CONFIG} is unsound ({reason}). Mend it.") from None


def empty_causal_lm(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **config_overrides: Any
) -> PreTrainedModel:
    """The model's shape with random weights, or with none on the meta device."""
    with device:
        return AutoModelForCausalLM.from_config(
            load_config(folder, **config_overrides), dtype=dtype
        )


def load_causal_lm(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **config_overrides: Any
) -> PreTrainedModel:
    """The model in eval mode, with any adapter merged in.

    The dtype is given at load: left alone it would be the stored one (fp16 for rinna), and a
    later `.to(dtype)` would round the rotary frequencies too.
    """
    if folder.base:
        from peft import PeftModel

        folder.check_base_unchanged()
        base = load_causal_lm(folder.base, dtype, device, **config_overrides)
        return PeftModel.from_pretrained(base, folder.weights[0].parent).merge_and_unload().eval()
    config = load_config(folder, **config_overrides)
    return load_whole(AutoModelForCausalLM, folder, config, dtype).to(device)


def load_whole(kind: Any, folder: ModelFolder, config: Any, dtype: torch.dtype) -> PreTrainedModel:
    """`kind.from_pretrained`, refusing a model that lacks any of its weights."""
    transformers_logging.disable_progress_bar()
    try:
        model, report = kind.from_pretrained(
            folder.weights[0].parent,
            config=config,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # refused below, with the cause
        )
    except (OSError, SafetensorError) as error:
        raise LlmmtError(f"{folder.name} cannot be loaded: {error}. Copy it again.") from None
    if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
        raise LlmmtError(
            f"{folder.name} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Copy it again."
        )
    if misfits := sorted(name for name, *_ in report["mismatched_keys"]):
        raise LlmmtError(
            f"{folder.name}: {misfits[0]} has another shape than its {CONFIG} says. Copy it again."
        )
    return model
