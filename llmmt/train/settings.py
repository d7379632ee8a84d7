"""The settings that every kind of training shares. The defaults are Kondo et al.'s pretraining."""

from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from llmmt.runtime.devices import Precision
from llmmt.runtime.settings import Role, Settings, split_commas
from llmmt.train.engines.zero_config import read_zero_config
from llmmt.train.trackers.services import check_installed

Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
ScheduleName = Literal["cosine", "inverse-sqrt", "wsd"]
Tracker = Literal["wandb", "mlflow"]
Count = Annotated[PositiveInt | None, Role.INCIDENTAL]


class FitSettings(Settings, title="Hardware and precision"):
    """How a job uses the hardware. llmmt chooses whatever is left unset."""

    precision: Precision = "auto"
    """For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that
    raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state
    and accumulated gradients are always fp32."""
    fp8: bool = False
    """Run the blocks' matrix products in FP8, on cards that have it."""
    micro_batch: Count = None
    """Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest."""
    recompute: Annotated[NonNegativeInt | None, Role.INCIDENTAL] = None
    """Activation checkpointing: how many whole blocks to compute twice, to save memory."""
    offload: Annotated[bool | None, Role.INCIDENTAL] = None
    """Keep the optimizer in host memory."""
    compile: Annotated[bool | None, Role.INCIDENTAL] = None
    """Compile the blocks. By default, on a GPU."""
    deepspeed: Annotated[str | None, Role.INCIDENTAL] = None
    """ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file."""

    def check(self) -> None:
        if self.deepspeed:
            read_zero_config(self.deepspeed)


class TrainSettings(FitSettings, title="Optimisation and checkpoints"):
    batch_size: PositiveInt = 256
    """Rows or pairs in one update, over all devices."""
    epochs: PositiveFloat = 1
    """Passes over the data."""
    max_steps: PositiveInt | None = None
    """Make exactly this many updates, whatever --epochs says."""
    learning_rate: PositiveFloat = 1.5e-4
    """The peak learning rate."""
    schedule: ScheduleName = "cosine"
    """How the rate falls after the warm-up. wsd holds it, and lowers it in the last fifth."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """muon takes the blocks' matrices, and leaves the rest to AdamW."""
    warmup: NonNegativeFloat = 0.01
    """Warm-up: a share of all updates if below 1, and otherwise their number."""
    weight_decay: NonNegativeFloat = 0.1
    """Applied to matrices, not to biases and norms."""
    beta1: Fraction = 0.9
    """AdamW's first beta."""
    beta2: Fraction = 0.95
    """AdamW's second beta."""
    epsilon: PositiveFloat = 1e-8
    """AdamW's epsilon."""
    clip: NonNegativeFloat = 1.0
    """The largest gradient norm; 0 for no clipping."""
    dropout: Fraction | None = None
    """Replace every dropout rate in the model's config. The result keeps the new rate."""
    seed: Seed = 1
    """Decides the order of the data, dropout and any new weights."""
    eval_every: PositiveInt | None = None
    """Updates between dev evaluations. By default each epoch, or 20 times in a long run."""
    save_every: Count = None
    """Updates between checkpoints, besides those taken by time."""
    save_minutes: Annotated[PositiveFloat | None, Role.INCIDENTAL] = None
    """Minutes between checkpoints. By default 30, or more if saving would take over 2% of the
    time."""
    trackers: Annotated[tuple[Tracker, ...], BeforeValidator(split_commas), Role.INCIDENTAL] = ()
    """Also send the metrics to these, with commas between: wandb, mlflow. Each reads its own
    environment variables, such as WANDB_PROJECT."""

    def check(self) -> None:
        super().check()
        check_installed(self.trackers)
