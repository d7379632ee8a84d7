"""What a COMET model's folder holds. Nothing here needs torch."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from llmmt.models.encoders.folder import is_plain_bert
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json, require_file
from llmmt.runtime.hub import fetch

DEFAULT_COMET = "Unbabel/wmt22-comet-da"
DEFAULT_QE = "Unbabel/wmt22-cometkiwi-da"
_HPARAMS, _CHECKPOINT = "hparams.yaml", "checkpoints/model.ckpt"
_ENCODER_FILES = ("config.json", "tokenizer.json")
REGRESSION, REFERENCELESS = "regression_metric", "referenceless_regression_metric"
UNIFIED = "unified_metric"
_NATIVE = {"encoder_model": "XLM-RoBERTa", "layer": "mix", "sent_layer": "mix", "pool": "avg"}
# unbabel-comet's defaults for what a model omits, for each class that llmmt runs.
_DEFAULTS = {
    "pretrained_model": "xlm-roberta-large",
    "layer_transformation": "softmax",
    "layer_norm": True,
    "hidden_sizes": [3072, 1024],
    "activations": "Tanh",
    "final_activation": None,
}
_CLASS_DEFAULTS = {
    REGRESSION: _DEFAULTS,
    REFERENCELESS: _DEFAULTS | {"hidden_sizes": [2048, 1024]},
    UNIFIED: _DEFAULTS
    | {
        "pretrained_model": "microsoft/infoxlm-large",
        "layer_transformation": "sparsemax",
        "input_segments": ["mt", "src", "ref"],
    },
}
_MOVED = {name: f"FacebookAI/{name}" for name in ("xlm-roberta-base", "xlm-roberta-large")}


@dataclass(frozen=True)
class CometFolder:
    """A model in Unbabel's format, by hub name, folder or checkpoint. Weights load on use."""

    name: str

    @cached_property
    def path(self) -> Path:
        named = Path(self.name).expanduser()
        path = named.absolute().parent.parent if named.is_file() else fetch(self.name, [_HPARAMS])
        if not (path / _HPARAMS).exists():
            raise LlmmtError(f"{self.name} is not a COMET model: {path} has no {_HPARAMS}.")
        if named.is_dir():
            require_file(path / _CHECKPOINT)
        return path

    @cached_property
    def hparams(self) -> dict[str, Any]:
        import yaml

        try:
            hparams = yaml.safe_load((self.path / _HPARAMS).read_bytes())
        except yaml.YAMLError:
            hparams = None
        if not isinstance(hparams, dict) or "class_identifier" not in hparams:
            raise LlmmtError(
                f"{self.path / _HPARAMS} does not describe a COMET model. Copy it again."
            )
        return _CLASS_DEFAULTS.get(hparams["class_identifier"], {}) | hparams

    @property
    def kind(self) -> str:
        return self.hparams["class_identifier"]

    @property
    def needs_reference(self) -> bool:
        if self.kind in (UNIFIED, "xcomet_metric"):
            return "src" not in self.hparams.get("input_segments", ["src"])
        return self.kind != REFERENCELESS

    @cached_property
    def checkpoint(self) -> Path:
        named = Path(self.name).expanduser()
        if named.is_file():
            return named
        return require_file(fetch(self.name, [_CHECKPOINT]) / _CHECKPOINT)

    @cached_property
    def encoder(self) -> Path:
        """The folder with the encoder's tokenizer and config, which a checkpoint lacks."""
        beside = self.path / "encoder"
        name = self.hparams["pretrained_model"]
        path = beside if beside.is_dir() else fetch(_MOVED.get(name, name), _ENCODER_FILES)
        for file in _ENCODER_FILES:
            require_file(path / file)
        return path

    @property
    def files(self) -> list[Path]:
        """Everything that decides the scores. unbabel-comet finds its own tokenizer."""
        encoder = [self.encoder / x for x in _ENCODER_FILES] if self.runs_natively else []
        return [*self.own_files, *encoder]

    @property
    def own_files(self) -> list[Path]:
        return [self.checkpoint, self.path / _HPARAMS]

    @property
    def encoder_config(self) -> dict[str, Any]:
        return read_json(self.encoder / "config.json")

    @property
    def runs_natively(self) -> bool:
        return (
            self.kind in _CLASS_DEFAULTS
            and all(self.hparams.get(key, value) == value for key, value in _NATIVE.items())
            and is_plain_bert(self.encoder_config)
        )

    @property
    def is_wmt22_comet_da(self) -> bool:
        """Judged by its hub name, or by the name of its folder."""
        names = [self.name, self.path.resolve().name, *self.path.parts[-3:-2]]
        return any(name.lower().endswith("wmt22-comet-da") for name in names)
