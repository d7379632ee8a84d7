"""The batches of CPO and DPO: triples of a prompt, a chosen and a rejected output."""

from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import numpy as np

from llmmt.models.alignment.losses import PreferenceLoss
from llmmt.runtime.distributed import ProcessGroup
from llmmt.tokens.sequences import Ints
from llmmt.tokens.trees import Completions
from llmmt.train.alignment.figures import summed_figures
from llmmt.train.alignment.passes import Passes
from llmmt.train.batches import Sharding, Update


class TripleSet(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Completions:
        """Its values are the reference model's log-probabilities, or 0 for CPO."""


@dataclass(frozen=True)
class PreferenceBatches:
    triples: TripleSet
    objective: PreferenceLoss
    passes: Passes
    group: ProcessGroup
    sft_weight: float

    def __len__(self) -> int:
        return len(self.triples)

    def update(self, indices: Ints, share: Sharding) -> Update:
        triples = [self.triples[index] for index in (indices % len(self)).tolist()]
        chosen, rejected = ([len(triple.outputs[n]) for triple in triples] for n in (0, 1))
        # The cross-entropy is a mean over the whole update's chosen tokens.
        weight = {"sft_weight": np.array(self.sft_weight / fmean(chosen), np.float32)}
        mine = self.passes.split(triples, share, keep_whole=True)
        lengths = {"chosen_length": fmean(chosen), "rejected_length": fmean(rejected)}
        summed = summed_figures(self.objective, self.group, len(triples))
        return Update(
            (self.passes.batch(part) | weight for part in mine),
            len(triples),
            sum(chosen + rejected) + sum(len(triple.prompt) for triple in triples),
            lambda: summed() | lengths,
        )
