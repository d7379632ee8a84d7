"""LoRA: which layers get an adapter, and of what size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers import PreTrainedModel

from llmmt.models.folders import ModelFolder
from llmmt.models.quantization import linear_layers
from llmmt.runtime.errors import LlmmtError, suggestion

ALL_LINEAR, EMBEDDINGS = "all-linear", "embeddings"
# What the families call the layers that make queries, keys and values, fused or apart.
_QUERY_KEY_VALUE = ("query_key_value", "qkv_proj", "c_attn", "Wqkv", "q_proj", "k_proj", "v_proj")


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    modules: Sequence[str] = ()
    """Layers' names, `all-linear` or `embeddings`."""
    four_bit: bool = False
    """QLoRA: the frozen linear layers are held in 4 bits."""
    all_by_default: bool = False
    """With no `modules`, adapt every linear layer, and not only query, key and value."""

    def attach(self, model: PreTrainedModel, source: ModelFolder) -> Any:
        """Put a trainable adapter into `model` and freeze the rest. Returns PEFT's wrapper.

        If `source` is an adapter, that one is trained further, and otherwise a new one.
        """
        return self._continued(model, source) if source.base else self._new(model, source)

    def _continued(self, model: PreTrainedModel, source: ModelFolder) -> Any:
        from llmmt.models.adapters.weights import load_adapter

        wanted = self._targets(model) if self.modules else []
        adapted = load_adapter(model, source, dropout=self.dropout)
        for name in wanted:
            if not any(path.endswith(name) for path in adapted.targeted_module_names):
                raise LlmmtError(
                    f"{source.name} is an adapter that leaves {name} alone, and is trained further "
                    "as it is. Leave lora_modules unset, or merge it first with `llmmt export`."
                )
        return adapted

    def _new(self, model: PreTrainedModel, source: ModelFolder) -> Any:
        """The tokens that `llmmt extend` added get their embeddings trained in full."""
        from peft import LoraConfig

        from llmmt.models.adapters.weights import wrap

        ends, targets, new_tokens = _embedding_names(model), self._targets(model), source.new_tokens
        if new_tokens and set(ends) & set(targets):
            raise LlmmtError(
                f"lora_modules: the embeddings of the tokens that were added to {source.name} are "
                "trained anyway, and cannot have an adapter too. Leave the embeddings out."
            )
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=self.rank,
            lora_alpha=self.alpha,
            lora_dropout=self.dropout,
            target_modules=targets,
            fan_in_fan_out=not any(isinstance(x, nn.Linear) for x in linear_layers(model).values()),
            trainable_token_indices={end: list(new_tokens) for end in ends} if new_tokens else None,
        )
        # The engine keeps the fp32 copy; fp32 adapters would only add casts to every block.
        return wrap(model, config)

    def _targets(self, model: PreTrainedModel) -> list[str]:
        paths, ends = list(linear_layers(model)), _embedding_names(model)
        known = {name: [name] for name in [*(path.rpartition(".")[2] for path in paths), *ends]}
        # With their parents' names: PEFT takes a bare gate_proj to mean a mixture's experts too.
        known[ALL_LINEAR] = sorted({".".join(path.split(".")[-2:]) for path in paths})
        known[EMBEDDINGS] = ends
        usual = [ALL_LINEAR] if self.all_by_default else [n for n in _QUERY_KEY_VALUE if n in known]
        names = self.modules or usual or ["q_proj"]
        for name in names:
            if name not in known:
                hint = suggestion(name, known)
                raise LlmmtError(f"lora_modules: no layer {name!r} can be adapted here. {hint}")
        return [target for name in names for target in known[name]]


def _embedding_names(model: PreTrainedModel) -> list[str]:
    """The names of the input embeddings and of the head."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    return [path.rpartition(".")[2] for path, layer in model.named_modules() if layer in ends]
