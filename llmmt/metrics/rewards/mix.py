"""The reward of each output: a weighted sum of parts, or the lowest if the output is degenerate."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.metrics.checks import FaultFinder
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.ngrams import Floats
from llmmt.metrics.rewards.parts import Group, Part
from llmmt.metrics.scores import DEGENERATE, Fault
from llmmt.runtime.errors import LlmmtError

_FAULT_GAP = 0.01
"""The least by which a faulty output stays below the sound ones of its group."""

Sample = tuple[Langs, Segment]


class Rewarded(NamedTuple):
    rewards: list[Floats]
    """For each group, the reward of each output."""
    faults: list[list[Fault | None]]
    means: dict[str, float]
    """`reward`, the share that is `faulty`, and each part's mean over the sound outputs."""


class Reward:
    """Scores a batch of groups. An output is scored once, however often it was drawn."""

    def __init__(
        self, parts: Mapping[str, Part], weights: Mapping[str, float], fault_reward: float
    ) -> None:
        self._parts, self._fault_reward = parts, fault_reward
        self._weights = np.array([weights[name] for name in parts])
        self._finder = cache(partial(FaultFinder, faults=DEGENERATE))
        self._is_scale_checked = False

    def __call__(self, groups: Sequence[Group]) -> Rewarded:
        samples = list(map(_samples, groups))
        every = [sample for group in samples for sample in group]
        faults = {sample: self._fault(*sample) for sample in dict.fromkeys(every)}
        values = self._values([sample for sample, fault in faults.items() if not fault])
        totals = {sample: float(row @ self._weights) for sample, row in values.items()}
        self._check_scale(list(totals.values()))
        rewards = []
        for group in samples:
            below = [totals[sample] - _FAULT_GAP for sample in group if sample in totals]
            lowest = min([self._fault_reward, *below])
            rewards.append(np.array([totals.get(sample, lowest) for sample in group], float))
        sound = [values[sample] for sample in every if sample in values]
        count = max(len(every), 1)
        by_part = np.mean(sound, axis=0) if sound else np.zeros(len(self._parts))
        means = {
            "reward": float(sum(group.sum() for group in rewards)) / count,
            "faulty": (len(every) - len(sound)) / count,
            **dict(zip(self._parts, by_part.tolist(), strict=True)),
        }
        return Rewarded(rewards, [[faults[sample] for sample in x] for x in samples], means)

    def _fault(self, langs: Langs, segment: Segment) -> Fault | None:
        source, output, reference = segment
        return self._finder(langs).fault(source, output, [reference] if reference else ())

    def _values(self, samples: Sequence[Sample]) -> dict[Sample, Floats]:
        """What each part gives each sample."""
        values: dict[Sample, Floats] = {}
        for langs in dict.fromkeys(langs for langs, _ in samples):
            segments = [segment for own, segment in samples if own == langs]
            table = np.column_stack([part(langs, segments) for part in self._parts.values()])
            values |= {(langs, segment): row for segment, row in zip(segments, table, strict=True)}
        return values

    def _check_scale(self, totals: Sequence[float]) -> None:
        """Refuse, at the start, a scale on which a model would gain by writing nothing."""
        if totals and not self._is_scale_checked:
            if (usual := float(np.median(totals))) < self._fault_reward:
                raise LlmmtError(
                    f"A typical output's reward is {usual:.3g}, but an empty one's would be "
                    f"{self._fault_reward:g}. Set --fault-reward below the reward's range, which "
                    f"reached {min(totals):.3g}."
                )
            self._is_scale_checked = True


def _samples(group: Group) -> list[Sample]:
    source, reference = group.source.strip(), group.reference and group.reference.strip()
    return [(group.langs, Segment(source, text.strip(), reference)) for text in group.outputs]
