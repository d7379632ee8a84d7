"""What a model folder holds. Nothing here needs torch, so bad input is refused quickly."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.hub import fetch
from llmmt.runtime.manifest import MANIFEST, Manifest
from llmmt.tokens.prompts import PROMPTS_FILE
from llmmt.tokens.tokenizer import Tokenizer, load_tokenizer

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"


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
        return self.config.get("model_type") in ("marian", "m2m_100", "fsmt")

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
        described = [self.path / name for name in (CONFIG, ADAPTER_CONFIG, PROMPTS_FILE)]
        if self.is_seq2seq:  # a causal model is decoded without it
            described.append(self.path / GENERATION_CONFIG)
        own = [*filter(Path.exists, described), *self.tokenizer.files, *self.weights]
        return own + self.base.files if self.base else own

    def check_tokenizer_fits(self) -> None:
        size = self.config.get("text_config", self.config).get("vocab_size")
        if size and len(self.tokenizer) > size:
            raise LlmmtError(
                f"{self.name}: the tokenizer has {len(self.tokenizer):,} tokens, but the model "
                f"only {size:,}. Use the tokenizer that the model was made with."
            )

    def check_base_unchanged(self) -> None:
        """An adapter on other weights than it was trained on gives nonsense, with no error."""
        if self.base and (self.path / MANIFEST).exists():
            trained_on = Manifest.read(self.path / MANIFEST).inputs.get("model")
            if trained_on != fingerprint(self.base.files):
                raise LlmmtError(
                    f"{self.name} is an adapter for {self.base.name}, which has changed since. "
                    "Restore that model, or fine-tune again."
                )

    def _base_name(self) -> str:
        """A base that has moved along with its adapter, as in a run's folder, is followed."""
        named = str(self._read(ADAPTER_CONFIG).get("base_model_name_or_path") or "")
        if not named:
            raise LlmmtError(f"Set base_model_name_or_path in {self.path / ADAPTER_CONFIG}.")
        is_gone = Path(named).is_absolute() and not Path(named).exists()
        if is_gone and (self.path / MANIFEST).exists():
            made_at = Manifest.read(self.path / MANIFEST).settings.get("out", "")
            beside = (self.path / os.path.relpath(named, made_at or self.path)).resolve()
            if (beside / CONFIG).exists():
                return str(beside)
        return named

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise LlmmtError(f"{self.path / name} is not valid JSON ({error}). Mend it.") from None
