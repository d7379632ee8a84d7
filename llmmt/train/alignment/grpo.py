"""GRPO's batches: each update's samples come from the model as it is then."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from llmmt.models.alignment.log_probs import CompletionLogProbs
from llmmt.models.alignment.losses import GrpoLoss
from llmmt.models.alignment.twin import Twin
from llmmt.runtime.distributed import ProcessGroup
from llmmt.tokens.sequences import Ints
from llmmt.tokens.trees import Completions
from llmmt.train.alignment.figures import summed_figures
from llmmt.train.alignment.passes import Passes, log_probs_of
from llmmt.train.batches import Sharding, Update

_LEAST_DEVIATION = 1e-4


class Rollout(NamedTuple):
    groups: list[Completions]
    """Each source's samples, with their rewards as values."""
    figures: dict[str, tuple[float, float]]
    """Means for the log, each with the number of samples behind it."""


def advantages(rewards: Sequence[float]) -> list[float]:
    """Each reward's distance from its group's mean, in the group's standard deviations."""
    if min(rewards) == max(rewards):  # their mean may be rounded to another number
        return [0.0] * len(rewards)
    values = np.asarray(rewards, np.float64)
    return ((values - values.mean()) / (values.std(ddof=1) + _LEAST_DEVIATION)).tolist()


@dataclass(frozen=True)
class GrpoBatches:
    sources: int
    roll_out: Callable[[CompletionLogProbs, list[int], int], Rollout]
    """Samples and scores the sources at some indices, given the model and a seed."""
    objective: GrpoLoss
    twin: Twin
    passes: Passes
    group: ProcessGroup
    seed: int

    def __len__(self) -> int:
        return self.sources

    def update(self, indices: Ints, share: Sharding) -> Update:
        """Each rank samples for its share of the sources, and then all share out the samples."""
        seed = int(np.random.SeedSequence([self.seed, *indices.tolist()]).generate_state(1)[0])
        mine = (indices[share.rank :: share.ranks] % len(self)).tolist()
        with self.twin.as_now() as model:
            rollouts = self.group.on_each(lambda: self.roll_out(model, mine, seed))
        sampled = [group for rollout in rollouts for group in rollout.groups]
        groups = [group._replace(values=advantages(group.values)) for group in sampled]
        # A group of equal rewards has no gradient, except from the KL penalty.
        useful = [group for group in groups if self.objective.beta or any(group.values)]
        batches = list(map(self.passes.batch, self.passes.split(useful, share)))
        if self.objective.beta:
            with self.twin.as_at_start() as reference:
                batches = [x | {"reference": log_probs_of(reference, x)} for x in batches]
        lengths = [len(output) for group in groups for output in group.outputs]
        figures = _weighted_means(rollouts) | {
            "margin": fmean(max(group.values) - min(group.values) for group in sampled),
            "tied_groups": fmean(not any(group.values) for group in groups),
            "length": fmean(lengths),
        }
        targets, summed = sum(lengths), summed_figures(self.objective, self.group, sum(lengths))
        tokens = targets + sum(len(group.prompt) for group in groups)
        return Update(batches, targets, tokens, lambda: figures | summed())


def _weighted_means(rollouts: Sequence[Rollout]) -> dict[str, float]:
    sums: defaultdict[str, float] = defaultdict(float)
    counts: defaultdict[str, float] = defaultdict(float)
    for rollout in rollouts:
        for name, (mean, count) in rollout.figures.items():
            sums[name] += mean * count
            counts[name] += count
    return {name: sums[name] / count for name, count in counts.items() if count}
