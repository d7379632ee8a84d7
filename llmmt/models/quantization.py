"""4-bit base weights for QLoRA, through bitsandbytes: NF4, with double quantization."""

from typing import Any

import torch
from torch import nn
from transformers import BitsAndBytesConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D


def four_bit_config(dtype: torch.dtype) -> Any:
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )


def linear_layers(model: PreTrainedModel) -> dict[str, Any]:
    """Every linear layer but the head, by path: those that are quantized, and `all-linear`."""
    head = model.get_output_embeddings()
    return {
        path: layer
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and layer is not head
    }


def prepare_four_bit(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Make a model's 4-bit layers compute in `dtype`, and stay trainable after an evaluation."""
    model.is_loaded_in_4bit = True  # PEFT chooses its layers by this
    for layer in _four_bit_layers(model).values():
        layer.compute_dtype = dtype
        # On such a CPU, evaluating would repack the weights for a kernel with no backward pass.
        layer.support_avx512bf16_for_cpu = False


def dequantized_weight(layer: Any) -> torch.Tensor:
    from bitsandbytes.functional import dequantize_4bit

    return dequantize_4bit(layer.weight.data, layer.weight.quant_state)


def dequantize(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Replace each 4-bit layer by a plain one with the values that it computed with."""
    for path, layer in _four_bit_layers(model).items():
        weight = dequantized_weight(layer).to(dtype)
        with torch.device("meta"):
            if layer.source_cls is Conv1D:  # GPT-2's, which holds the transpose
                plain, weight = Conv1D(*weight.shape), weight.T.contiguous()
            else:
                plain = nn.Linear(layer.in_features, layer.out_features)
        plain.weight, plain.bias = nn.Parameter(weight), layer.bias
        model.set_submodule(path, plain)
    model.is_loaded_in_4bit = False


def fill_four_bit(model: PreTrainedModel, dtype: torch.dtype, device: torch.device) -> None:
    """Give a model on the meta device random weights, quantizing each layer as it is made."""
    from bitsandbytes.nn import Linear4bit

    layers = linear_layers(model)
    for path in layers:
        model.set_submodule(path, nn.Identity())
    model.to_empty(device=device)
    model.init_weights()
    for path, layer in layers.items():
        outputs, inputs = layer.weight.shape[:: -1 if isinstance(layer, Conv1D) else 1]
        quantized = Linear4bit(
            inputs, outputs, layer.bias is not None, quant_type="nf4", device=device
        )
        model.set_submodule(path, quantized.to(device, dtype))
    prepare_four_bit(model, dtype)


def _four_bit_layers(model: PreTrainedModel) -> dict[str, Any]:
    from bitsandbytes.nn import Linear4bit

    return {path: layer for path, layer in model.named_modules() if isinstance(layer, Linear4bit)}
