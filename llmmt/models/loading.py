"""Loading causal language models. Of a multimodal checkpoint, only the text model is kept."""

import copy
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)
from transformers.utils import logging as transformers_logging

from llmmt.models.folders import CONFIG, ModelFolder
from llmmt.models.quantization import dequantize, fill_four_bit, four_bit_config, prepare_four_bit
from llmmt.runtime.errors import LlmmtError

_WHAT_WORKS = (
    "Decoder-only models work (such as Llama, Qwen, Gemma, Mistral, Hunyuan and GPT-NeoX), and the "
    "text model of a multimodal one (such as Gemma 3 and Mistral 3). The encoder-decoders OPUS-MT, "
    "T5, MADLAD, mBART, M2M100 and NLLB work with `llmmt translate`."
)


def stock_class(folder: ModelFolder) -> Any:
    """The auto class with which plain transformers loads this model, or this adapter's base."""
    is_causal = folder.config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return AutoModelForCausalLM if is_causal else AutoModelForImageTextToText


def load_config(folder: ModelFolder, **overrides: Any) -> Any:
    """The text model's config."""
    return _stock_config(folder, **overrides).get_text_config()


def text_model_path(folder: ModelFolder) -> str | None:
    """Where `stock_class` puts the text model of a multimodal checkpoint. None for any other."""
    if not folder.is_multimodal:
        return None
    with torch.device("meta"):
        stock = stock_class(folder).from_config(_stock_config(folder))
    if stock.config is stock.config.get_text_config():
        return None
    return next(path for path, module in stock.named_modules() if module is stock.get_decoder())


def empty_causal_lm(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **config_overrides: Any
) -> PreTrainedModel:
    """The model's shape with random weights, or with none on the meta device."""
    with device:
        return AutoModelForCausalLM.from_config(
            load_config(folder, **config_overrides), dtype=dtype
        )


def empty_four_bit(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **config_overrides: Any
) -> PreTrainedModel:
    """The model's shape with random 4-bit weights."""
    model = empty_causal_lm(folder, dtype, torch.device("meta"), **config_overrides)
    fill_four_bit(model, dtype, device)
    return model


def load_causal_lm(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **config_overrides: Any
) -> PreTrainedModel:
    """An ordinary model in eval mode, with any adapter merged in.

    A QLoRA adapter is merged into the dequantized weights, since those are what it was trained on.
    The dtype is given at load: left alone it would be the stored one (fp16 for rinna), and a
    later `.to(dtype)` would round the rotary frequencies too.
    """
    base = folder.base or folder
    if folder.is_four_bit:
        model = load_four_bit(base, dtype, device, **config_overrides)
        dequantize(model, dtype)
    elif folder.base:
        model = load_causal_lm(base, dtype, device, **config_overrides)
    else:
        model = _load_text_model(folder, dtype, config_overrides).to(device)
    return _with_adapter(model, folder, dtype, only_if_lossless=False)


def load_as_stored(folder: ModelFolder) -> PreTrainedModel:
    """On the host, in the stored dtype, which needs no copy. An adapter is merged in fp32."""
    stored = folder.config.get("dtype") or folder.config.get("torch_dtype")
    dtype = getattr(torch, stored) if stored and not folder.base else torch.float32
    return load_causal_lm(folder, dtype, torch.device("cpu"))


def load_for_decoding(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device
) -> PreTrainedModel:
    """As `load_causal_lm`, but 4-bit weights stay so, and merging never costs accuracy."""
    load = load_four_bit if folder.is_four_bit else load_causal_lm
    model = load(folder.base or folder, dtype, device)
    return _with_adapter(model, folder, dtype, only_if_lossless=True)


def load_four_bit(
    folder: ModelFolder, dtype: torch.dtype, device: torch.device, **config_overrides: Any
) -> PreTrainedModel:
    """The model with its linear layers in 4 bits. Each is quantized as it reaches the device."""
    if folder.base:
        raise LlmmtError(f"{folder.name} is an adapter. Merge it first, with `llmmt export`.")
    options: dict[str, Any] = {"device_map": {"": device}}
    if not folder.is_four_bit:
        options["quantization_config"] = four_bit_config(dtype)
    model = _load_text_model(folder, dtype, config_overrides, **options)
    prepare_four_bit(model, dtype)
    return model


def load_whole(
    kind: Any, folder: ModelFolder, config: Any, dtype: torch.dtype, **options: Any
) -> PreTrainedModel:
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
            **options,
        )
    except (OSError, SafetensorError) as error:
        raise LlmmtError(f"{folder.name} cannot be loaded: {error}. Copy it again.") from None
    except ImportError as error:  # the library that it was quantized with
        raise LlmmtError(f"{folder.name} cannot be loaded: {error}") from None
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


def _with_adapter(
    model: PreTrainedModel, folder: ModelFolder, dtype: torch.dtype, only_if_lossless: bool
) -> PreTrainedModel:
    if not folder.base:
        return model
    from llmmt.models.adapters.merging import merge
    from llmmt.models.adapters.weights import load_adapter

    folder.check_base_unchanged()
    if not only_if_lossless:
        folder.check_has_plain_weights()
    return merge(load_adapter(model, folder), dtype, only_if_lossless)


def _stock_config(folder: ModelFolder, **overrides: Any) -> Any:
    """The whole checkpoint's config, with `overrides` set on its text model."""
    if folder.base:
        return _stock_config(folder.base, **overrides)
    kind = folder.config.get("model_type")
    made_for = (folder.config.get("architectures") or ["ForCausalLM"])[0]
    described = f"{folder.name} ({made_for}, of type {kind})"
    if kind not in CONFIG_MAPPING_NAMES:
        raise LlmmtError(f"{described} is unknown to transformers. Upgrade it. {_WHAT_WORKS}")
    try:
        config = AutoConfig.from_pretrained(folder.path, trust_remote_code=False)
    except (StrictDataclassError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise LlmmtError(f"{folder.path / CONFIG} is unsound ({reason}). Mend it.") from None
    # BERT and mBART have a causal class too, but their weights were not trained for it.
    if config.is_encoder_decoder or not (
        made_for.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration"))
        and kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        and config.get_text_config().model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    ):
        raise LlmmtError(f"{described} is not a causal language model. {_WHAT_WORKS}")
    config.get_text_config().update(overrides)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        config._attn_implementation = "eager"  # some releases default to SDPA, which has no cap
    return config


def _load_text_model(
    folder: ModelFolder, dtype: torch.dtype, overrides: dict[str, Any], **options: Any
) -> PreTrainedModel:
    config = _stock_config(folder, **overrides)
    stock = load_whole(stock_class(folder), folder, config, dtype, **options)
    if not (options or folder.is_multimodal):
        return stock
    # A plain causal LM takes the parts over. It has no vision tower, and no quantizer to save with.
    decoder = stock.get_decoder() if folder.is_multimodal else stock.base_model
    head, config = stock.get_output_embeddings(), decoder.config
    vars(config).pop("quantization_config", None)
    config.tie_word_embeddings = head.weight is decoder.get_input_embeddings().weight
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)
    model.config, model.generation_config = config, stock.generation_config
    model.set_submodule(model.base_model_prefix, decoder)
    model.set_output_embeddings(head)
    if lost := [name for name, weight in model.named_parameters() if weight.is_meta]:
        raise LlmmtError(f"llmmt cannot take {lost[0]} out of {folder.name}. {_WHAT_WORKS}")
    return model.eval()
