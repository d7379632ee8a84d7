"""The settings that pretraining and training an encoder-decoder share. Defaults are Tamura's."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from llmmt.models.seq2seq.architecture import POSITIONS, SIZES, Architecture, Size
from llmmt.runtime.errors import LlmmtError
from llmmt.train.settings import Fraction, ScheduleName, TrainSettings

VocabularySize = Annotated[int, Field(ge=300)]
VOCABULARY_SIZE = 8000
_UPDATES = 100_000


class Defaults(NamedTuple):
    batch_tokens: int
    learning_rate: float
    warmup: int
    dropout: float

    @classmethod
    def from_scratch(cls, shape: Architecture, mass: bool, dropout: float) -> Self:
        if shape.width <= SIZES["tiny"].width:
            return cls(2048, 2e-3, 400, 0.1)
        return cls(32768, 5e-5 if mass else 5e-4, 4000, dropout)

    @classmethod
    def for_finetuning(cls, dropout: float) -> Self:
        return cls(2048, 5e-5, 100, dropout)


class TransformerSettings(TrainSettings, title="The Transformer"):
    size: Size | None = None
    """The model's size: by default that of a pretrained model, or else base."""
    width: PositiveInt | None = None
    """Replaces the size's hidden width."""
    feed_forward: PositiveInt | None = None
    """Replaces the size's feed-forward width."""
    heads: PositiveInt | None = None
    """Replaces the size's number of attention heads."""
    encoder_layers: PositiveInt | None = None
    """Replaces the size's number of encoder blocks."""
    decoder_layers: PositiveInt | None = None
    """Replaces the size's number of decoder blocks."""
    vocabulary_size: VocabularySize = VOCABULARY_SIZE
    """How many tokens, when no --vocabulary is given."""
    max_length: Annotated[int, Field(ge=1, lt=POSITIONS)] = 256
    """Sentences of more tokens are left out, and counted."""
    label_smoothing: Fraction = 0.1
    """The share of the probability that training spreads over all tokens. Dev loss has none."""
    batch_tokens: PositiveInt | None = None
    """Tokens in one update, on average and over all devices. Default: 32768; 2048 if tiny or
    fine-tuning."""
    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    """Pairs or rows in one update, instead of --batch-tokens."""
    epochs: PositiveFloat | None = None  # type: ignore[assignment]
    """The most passes over the data."""
    max_steps: PositiveInt | None = None
    """The most updates, whatever --epochs says. With neither, 100000."""
    learning_rate: PositiveFloat | None = None  # type: ignore[assignment]
    """The peak learning rate. Default: 5e-4; 5e-5 in and after MASS, and in fine-tuning; 2e-3 if
    tiny."""
    warmup: NonNegativeFloat | None = None  # type: ignore[assignment]
    """A share of all updates if below 1, or else their number. Default: 4000 (400 if tiny, 100 in
    fine-tuning), but at most a tenth of the updates."""
    schedule: ScheduleName = "inverse-sqrt"
    weight_decay: NonNegativeFloat = 0
    beta2: Fraction = 0.98
    dropout: Fraction | None = None
    """Default: 0.1 in pretraining or if tiny, a fine-tuned model's own, and otherwise 0.3."""
    eval_every: PositiveInt | None = None
    """Updates between dev evaluations. By default an epoch, but from 20 to 2000 updates."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.batch_size and self.batch_tokens:
            raise ValueError("give batch_size or batch_tokens, not both")
        return self

    def check(self) -> None:
        super().check()
        self.architecture()

    def architecture(self, default: Architecture = SIZES["base"]) -> Architecture:
        custom = {name: value for name in Architecture._fields if (value := getattr(self, name))}
        shape = (SIZES[self.size] if self.size else default)._replace(**custom)
        if shape.width % shape.heads:
            raise LlmmtError(f"A width of {shape.width} cannot be cut into {shape.heads} heads.")
        return shape

    def for_loop(self, usual: Defaults, examples: int, mean_length: float) -> TrainSettings:
        """The training loop's settings, with `usual` for whatever was left unset."""
        tokens = self.batch_tokens or usual.batch_tokens
        batch_size = self.batch_size or max(1, round(tokens / mean_length))
        epoch = -(-examples // batch_size)
        updates = self.max_steps or (self.epochs * epoch if self.epochs else _UPDATES)
        defaults = {
            "batch_size": batch_size,
            "max_steps": None if self.epochs else _UPDATES,
            "learning_rate": usual.learning_rate,
            "warmup": min(usual.warmup, updates // 10),
            "dropout": usual.dropout,
            "eval_every": min(max(epoch, 20), 2000),
        }
        given = self.model_dump(include=set(TrainSettings.model_fields), exclude_none=True)
        return TrainSettings.parse(defaults | given)
