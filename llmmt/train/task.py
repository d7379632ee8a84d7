"""A training task: the loss, batches, dev sets and saving that a stage gives the loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from llmmt.train.batches import Batches


@dataclass(frozen=True)
class Selection:
    """Which weights are the result: the mean of the `count` best by a dev measure."""

    measure: str = "dev_loss"
    count: int = 1
    patience: int | None = None
    """Stop after this many evaluations with no new best."""

    def ranked(self, curve: list[dict[str, float]]) -> list[int]:
        """The evaluated steps, best first: the lowest loss or error rate, or the highest score."""
        sign = 1 if self.measure in ("dev_loss", "ter") else -1
        return [int(p["step"]) for p in sorted(curve, key=lambda p: sign * p[self.measure])]

    def best(self, curve: list[dict[str, float]]) -> list[int]:
        return self.ranked(curve)[: self.count]

    def out_of_patience(self, curve: list[dict[str, float]]) -> bool:
        if not self.patience or not curve:
            return False
        best = self.ranked(curve)[0]
        return sum(point["step"] > best for point in curve) >= self.patience


class DevScores(NamedTuple):
    """Translation scores of the model in training, such as BLEU on a dev sample."""

    scores: dict[str, float]
    samples: str
    """Text for the log, such as a few translations."""


@dataclass(frozen=True)
class TrainingTask:
    objective: nn.Module
    """Takes a batch's tensors, and returns its summed loss. Its `model` is the transformers one."""
    train: Batches
    save: Callable[[Mapping[nn.Parameter, Tensor], Path], None]
    """Writes a loadable model, given the value of each trainable parameter. It may run in another
    thread while training goes on, so it must not change the live model."""
    dev: dict[str, Batches] = field(default_factory=dict)
    """By the name that its loss is logged under: `dev_loss` for the usual one."""
    selection: Selection | None = None
    """None for the last weights."""
    judge: Callable[[], DevScores] | None = None
    """Scores the model's translations. Every rank calls it at each evaluation."""
    evaluates_start: bool = False
    """Whether the model as it came is judged too, and can be the result."""
    stand_in: Batches | None = None
    """Batches of the same form as `train`, for trial passes, if those are costly to make."""
    snapshot_every: int | None = None
    varying_shapes: bool = False
