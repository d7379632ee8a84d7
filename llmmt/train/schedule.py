"""The examples, learning rate and dropout seed of each update, from its number alone."""

import math

import numpy as np

from llmmt.tokens.sequences import Ints
from llmmt.train.settings import TrainSettings

_DECAYING_SHARE = 0.2


class Schedule:
    """Updates count from 0. An epoch's last update takes what is left, so nothing is dropped."""

    def __init__(self, settings: TrainSettings, examples: int) -> None:
        self._settings, self._examples = settings, examples
        self.per_epoch = math.ceil(examples / settings.batch_size)
        by_epochs = max(1, math.ceil(round(settings.epochs * self.per_epoch, 6)))
        self.total = settings.max_steps or by_epochs
        warmup = settings.warmup if settings.warmup >= 1 else settings.warmup * self.total
        self._warmup = max(1, math.ceil(round(warmup, 6)))
        self.eval_every = settings.eval_every or min(
            max(self.per_epoch, self.total // 100), max(50, self.total // 20)
        )
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def examples(self, step: int) -> Ints:
        """This update's examples. Indices keep counting across epochs, whose data may differ."""
        epoch, place = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self._settings.seed, epoch])
            self._epoch, self._order = epoch, rng.permutation(self._examples)
        size = self._settings.batch_size
        return epoch * self._examples + self._order[place * size : (place + 1) * size]

    def learning_rate(self, step: int) -> float:
        if step < self._warmup:
            share = (step + 1) / self._warmup
        elif self._settings.schedule == "inverse-sqrt":
            share = math.sqrt(self._warmup / step)
        elif self._settings.schedule == "wsd":
            share = min(1, (self.total - step) / (_DECAYING_SHARE * self.total))
        else:
            share = (
                1 + math.cos(math.pi * (step - self._warmup) / (self.total - self._warmup))
            ) / 2
        return share * self._settings.learning_rate

    def dropout_seed(self, step: int, rank: int) -> int:
        return int(np.random.SeedSequence([self._settings.seed, step, rank]).generate_state(1)[0])
