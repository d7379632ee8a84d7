"""A model's folder and its config. Nothing here imports torch, so bad input is refused quickly."""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from safetensors import safe_open

from llmmt.models.adapters.origin import ORIGIN, Origin
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.hub import fetch, pinned
from llmmt.tokens.prompts import PROMPTS_FILE
from llmmt.tokens.tokenizer import Tokenizer, load_tokenizer

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"
NEW_TOKENS = "new_tokens.json"
_EMBEDDINGS = re.compile(r"(embed_tokens|embed_in|wte)(\.base_layer)?\.weight$")


ModelName = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, Path) else x)]
"""A setting that names a model: a hub name, or a folder as text or as a `Path`."""


@dataclass(frozen=True)
class ModelFolder:
    """A Hugging Face model or a PEFT adapter, by folder or hub name. Weights are fetched on use."""

    name: str

    @cached_property
    def path(self) -> Path:
        path = fetch(self.name, ["*.json"])
        if not (path / CONFIG).exists() and not (path / ADAPTER_CONFIG).exists():
            raise LlmmtError(f"{self.name} is not a model: it has no {CONFIG}. Check the path.")
        return path

    @cached_property
    def base(self) -> "ModelFolder | None":
        """The model that this adapter adapts; None for a whole model."""
        if not (self.path / ADAPTER_CONFIG).exists():
            return None
        base = ModelFolder(self._base_name())
        try:
            base.path  # noqa: B018
        except LlmmtError as error:
            raise LlmmtError(
                f"{self.name} is an adapter whose base model cannot be found. If it has moved, "
                f"set base_model_name_or_path in {self.path / ADAPTER_CONFIG}. {error}"
            ) from None
        return base

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.base.config if self.base else self._read(CONFIG)

    @property
    def is_seq2seq(self) -> bool:
        return self.config.get("model_type") in ("marian", "fsmt", "m2m_100", "mbart", "t5")

    @property
    def is_multimodal(self) -> bool:
        return "text_config" in self.config

    @property
    def is_four_bit(self) -> bool:
        """Whether this is a QLoRA adapter, or its weights are stored in bitsandbytes' 4 bits."""
        stored = (self.config.get("quantization_config") or {}).get("load_in_4bit")
        return bool(stored or (self._origin and self._origin.four_bit))

    @cached_property
    def adapter_config(self) -> dict[str, Any]:
        return self._read(ADAPTER_CONFIG)

    @cached_property
    def new_tokens(self) -> range:
        """The ids that `llmmt extend` added, if this model comes straight from it."""
        if not (self.path / NEW_TOKENS).exists():
            return range(0)
        ids = self._read(NEW_TOKENS)
        return range(ids["first"], ids["last"] + 1)

    @property
    def max_length(self) -> int | None:
        """The most tokens that the model has positions for."""
        config = self.config.get("text_config", self.config)
        return config.get("max_position_embeddings") or config.get("n_positions")

    @cached_property
    def weights(self) -> list[Path]:
        for pattern in ("*.safetensors", "*model*.bin"):
            if files := sorted(fetch(self.name, [pattern]).glob(pattern)):
                return files
        raise LlmmtError(f"{self.name} has no weights (*.safetensors or *.bin). Copy it again.")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if self.base and not (self.path / "tokenizer_config.json").exists():
            return self.base.tokenizer
        return load_tokenizer(self.name)

    @property
    def files(self) -> list[Path]:
        """Everything that decides what the model computes, for a fingerprint."""
        described = [self.path / name for name in (CONFIG, ADAPTER_CONFIG, ORIGIN, PROMPTS_FILE)]
        if self.is_seq2seq:  # a causal model is decoded without it
            described.append(self.path / GENERATION_CONFIG)
        own = [*filter(Path.exists, described), *self.tokenizer.files, *self.weights]
        return own + self.base.files if self.base else own

    def as_origin(self, out: Path, four_bit: bool) -> Origin:
        """The record for an adapter that is trained on this model, in a run that writes `out`."""
        place, commit = pinned(self.name)
        relative = None if commit else os.path.relpath(place, out.resolve())
        return Origin(
            fingerprint=fingerprint(self.files), relative_path=relative, four_bit=four_bit
        )

    def check_tokenizer_fits(self) -> None:
        """Special tokens that no text yields may lie beyond the embeddings, as Gemma 3's does."""
        size = self.config.get("text_config", self.config).get("vocab_size")
        tokenizer = self.tokenizer
        if not size or len(tokenizer) <= size:
            return
        size = max(size, self._adapter_vocabulary())
        unused = set(tokenizer.special_tokens.values()) - {tokenizer.start_id, tokenizer.end_id}
        if not unused.issuperset(range(size, len(tokenizer))):
            raise LlmmtError(
                f"{self.name}: the tokenizer has {len(tokenizer):,} tokens, but the model "
                f"only {size:,}. Use the tokenizer that the model was made with."
            )

    def check_has_plain_weights(self) -> None:
        """Only plain and 4-bit weights can be trained on, or have an adapter merged in."""
        if (stored := self.config.get("quantization_config")) and not self.is_four_bit:
            raise LlmmtError(
                f"{(self.base or self).name} is stored quantized ({stored.get('quant_method')}), "
                "so it can only translate. Use the original model; --method qlora holds it in "
                "4 bits."
            )

    def check_base_unchanged(self) -> None:
        """Refuse an adapter whose base has changed: it would give nonsense, with no error."""
        if self.base and self._origin and not self._was_trained_on(self.base):
            raise LlmmtError(
                f"{self.name} is an adapter for {self.base.name}, which has changed since. "
                "Restore that model, or fine-tune again."
            )

    @cached_property
    def _origin(self) -> Origin | None:
        is_adapter = (self.path / ADAPTER_CONFIG).exists()
        return Origin.read(self.path, self._named_base) if is_adapter else None

    @property
    def _named_base(self) -> str:
        if not (named := self.adapter_config.get("base_model_name_or_path")):
            raise LlmmtError(f"Set base_model_name_or_path in {self.path / ADAPTER_CONFIG}.")
        return str(named)

    def _adapter_vocabulary(self) -> int:
        """The rows of the embeddings that an adapter carries, if it was trained with new tokens."""
        if not self.base or self.weights[0].suffix != ".safetensors":
            return 0
        with safe_open(self.weights[0], "numpy") as file:
            whole = [key for key in file.keys() if _EMBEDDINGS.search(key)]  # noqa: SIM118
            return max((file.get_slice(key).get_shape()[0] for key in whole), default=0)

    def _was_trained_on(self, base: "ModelFolder") -> bool:
        return self._origin is not None and self._origin.fingerprint == fingerprint(base.files)

    def _base_name(self) -> str:
        """A base that was moved or copied along with its adapter, as in a run, comes first."""
        named = self._named_base
        if not Path(named).is_absolute():
            revision = None if Path(named).exists() else self.adapter_config.get("revision")
            return f"{named}@{revision}" if revision else named
        beside = self._origin and self._origin.beside(self.path)
        if not beside or beside == Path(named) or not (beside / CONFIG).exists():
            return named
        is_right = not Path(named).exists() or self._was_trained_on(ModelFolder(str(beside)))
        return str(beside) if is_right else named

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise LlmmtError(f"{self.path / name} is not valid JSON ({error}). Mend it.") from None
