"""What a sentence encoder's folder holds, and how its vectors are made. No torch is needed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json
from llmmt.runtime.hub import fetch, without_revision

LEALLA = "setu4993/LEALLA-large"
EncoderPrecision = Literal["auto", "fp16", "fp32"]
Pooling = Literal["auto", "pooler", "cls", "mean"]

_DESCRIPTIONS = ["*.json", "*.txt", "*.model"]
_LEALLA_VOCABULARY, _LEALLA_LAYERS, _LEALLA_LARGE_WIDTH = 501_153, 24, 256
_POOLING_FLAGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
_TANH = "torch.nn.modules.activation.Tanh"
# Any other setting in these files may change the vectors, and is left to sentence-transformers.
_PLAIN_TRANSFORMER = {
    "do_lower_case": False,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_PLAIN_DENSE = {
    "bias": True,
    "activation_function": _TANH,
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}


def is_plain_bert(config: dict[str, Any]) -> bool:
    """Whether `bert.Bert` computes what this configuration describes."""
    return (
        config.get("model_type") in ("bert", "xlm-roberta")
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


def gpu_batch_tokens(width: int) -> int:
    """The tokens in a batch of an encoder on a GPU."""
    return 2**24 // width


class Head(NamedTuple):
    """How the last layer's states become one vector."""

    pooling: Pooling
    dense: str | None = None
    """The subfolder of a dense layer with tanh."""


@dataclass(frozen=True)
class EncoderFolder:
    """A sentence encoder, by folder or hub name. Weights are fetched on use."""

    name: str
    pooling: Pooling = "auto"

    @cached_property
    def path(self) -> Path:
        path = fetch(self.name, _DESCRIPTIONS)
        if not (path / "config.json").exists() and not (path / "modules.json").exists():
            raise LlmmtError(f"{self.name} is not a model: it has no config.json. Check the path.")
        return path

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.path / "config.json")

    @cached_property
    def weights(self) -> list[Path]:
        for main in ("*.safetensors", "*pytorch_model*.bin"):
            patterns = [main, "*/pytorch_model.bin"]  # a later module may have only the older form
            folder = fetch(self.name, patterns)
            if any(folder.rglob(main)):
                return sorted({file for pattern in patterns for file in folder.rglob(pattern)})
        raise LlmmtError(f"{self.name} has no weights (*.safetensors or *.bin). Copy it again.")

    @property
    def files(self) -> list[Path]:
        """Everything that decides the vectors, for a fingerprint."""
        found = (file for pattern in _DESCRIPTIONS for file in self.path.rglob(pattern))
        own = (file for file in found if ".cache" not in file.relative_to(self.path).parts)
        return [*sorted(own), *self.weights]

    @property
    def is_lealla_large(self) -> bool:
        """Whether the vectors are those that the paper's thresholds were chosen for."""
        wide = self.config.get("hidden_size") == _LEALLA_LARGE_WIDTH
        large = wide or "lealla-large" in self._short_name
        return self._is_lealla and large and self.head == Head("pooler")

    @cached_property
    def head(self) -> Head | None:
        """None if only sentence-transformers can run this model."""
        has_modules = (self.path / "modules.json").exists()
        if self.pooling != "auto":
            head = Head(self.pooling)
        elif self._is_lealla and (without_revision(self.name) == LEALLA or not has_modules):
            head = Head("pooler")  # sentence-transformers would silently take the mean
        elif has_modules:
            return self._declared_head() if self._runs_natively else None
        else:
            raise LlmmtError(
                f"{self.name} has no modules.json to say how it makes a sentence's vector. "
                "Look in its model card, and pass --pooling pooler, cls or mean."
            )
        if not is_plain_bert(self.config) or not (self.path / "tokenizer.json").exists():
            raise LlmmtError(
                f"{self.name}: {head.pooling} pooling needs a BERT or XLM-RoBERTa model with its "
                "tokenizer.json. Save any other encoder as a sentence-transformers model."
            )
        return head

    @property
    def max_tokens(self) -> int:
        positions = self.config["max_position_embeddings"]
        positions -= 0 if self.config["model_type"] == "bert" else 2
        declared = self._read("sentence_bert_config.json").get("max_seq_length")
        tokenizer_limit = self._read("tokenizer_config.json").get("model_max_length")
        return int(min(declared or tokenizer_limit or positions, positions))

    @property
    def _short_name(self) -> str:
        return Path(without_revision(self.name)).name.lower()

    @property
    def _is_lealla(self) -> bool:
        shape = self.config.get("vocab_size"), self.config.get("num_hidden_layers")
        named = "lealla" in self._short_name
        return named or shape == (_LEALLA_VOCABULARY, _LEALLA_LAYERS)

    @property
    def _runs_natively(self) -> bool:
        model = self._read("config_sentence_transformers.json")
        transformer = self._read("sentence_bert_config.json")
        return (
            is_plain_bert(self.config)
            and (self.path / "model.safetensors") in self.weights
            and not (model.get("default_prompt_name") or model.get("truncate_dim"))
            and _holds_only(transformer, _PLAIN_TRANSFORMER, "max_seq_length")
            and self._tokenizer_json_suffices
        )

    @property
    def _tokenizer_json_suffices(self) -> bool:
        """Whether tokenizer.json alone is enough. In transformers, its config may override it."""
        if not (self.path / "tokenizer.json").exists():
            return False
        config = self._read("tokenizer_config.json")
        normalizer = self._read("tokenizer.json").get("normalizer") or {}
        overruled = normalizer.get("type") == "BertNormalizer" and (
            normalizer["lowercase"] != config.get("do_lower_case", True)
            or normalizer["strip_accents"] != config.get("strip_accents")
            or normalizer["handle_chinese_chars"] != config.get("tokenize_chinese_chars", True)
        )
        return not overruled and config.get("truncation_side", "right") == "right"

    def _declared_head(self) -> Head | None:
        modules = self._read("modules.json")
        if not all(module["type"].startswith("sentence_transformers.") for module in modules):
            return None
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds[-1:] == ["Normalize"]:  # which a cosine does anyway
            kinds.pop()
        if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Dense"]):
            return None
        pooling = self._read(f"{modules[1]['path']}/config.json")
        flags = [key for key, on in pooling.items() if key.startswith("pooling_mode_") and on]
        mode: Any = pooling.get("pooling_mode") or _POOLING_FLAGS.get("+".join(flags))
        if mode not in ("cls", "mean"):
            return None
        if "Dense" not in kinds:
            return Head(mode)
        dense = modules[2]["path"]
        settings = self._read(f"{dense}/config.json")
        plain = _holds_only(settings, _PLAIN_DENSE, "in_features", "out_features")
        stored = (self.path / dense / "model.safetensors") in self.weights
        return Head(mode, dense) if plain and stored else None

    def _read(self, name: str) -> Any:
        return read_json(self.path / name)


def _holds_only(settings: dict[str, Any], usual: dict[str, Any], *free: str) -> bool:
    return all(key in free or usual.get(key) == value for key, value in settings.items())
