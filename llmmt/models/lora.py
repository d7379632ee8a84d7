"""Low-rank adapters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from llmmt.runtime.errors import LlmmtError, suggestion

# What the families call the layers that make queries, keys and values, fused or apart.
_QUERY_KEY_VALUE = ("query_key_value", "qkv_proj", "c_attn", "Wqkv", "q_proj", "k_proj", "v_proj")


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    modules: Sequence[str] = ()
    """Empty for query, key and value."""

    def attach(self, model: PreTrainedModel) -> Any:
        """Put adapters into `model` and freeze the rest. The result is what saves them."""
        from peft import LoraConfig, get_peft_model

        head = model.get_output_embeddings()  # the loss applies its weights, past any adapter
        layers = {
            name.rpartition(".")[2]: layer
            for name, layer in model.named_modules()
            if (isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D")
            and layer is not head
        }
        targets = list(self.modules) or [name for name in _QUERY_KEY_VALUE if name in layers]
        for name in targets or ["q_proj"]:
            if name not in layers:
                hint = suggestion(name, layers)
                raise LlmmtError(f"lora_modules: no layer {name!r} can be adapted here. {hint}")
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=self.rank,
            lora_alpha=self.alpha,
            lora_dropout=self.dropout,
            target_modules=targets,
            fan_in_fan_out=not isinstance(layers[targets[0]], nn.Linear),
        )
        # The engine keeps the fp32 copy; fp32 adapters would only add casts to every block.
        return get_peft_model(model, config, autocast_adapter_dtype=False)
