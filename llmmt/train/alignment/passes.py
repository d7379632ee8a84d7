"""Splitting prompts with their completions into micro-batches, the same way on every rank."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from llmmt.models.alignment.log_probs import CompletionLogProbs
from llmmt.models.attention import attention_kernels
from llmmt.models.onednn import fast_linear_layers
from llmmt.tokens.trees import Completions
from llmmt.train.batches import MicroBatch, Sharding, balanced, on_device


@dataclass(frozen=True)
class Passes:
    objective: CompletionLogProbs
    allowance: int
    """The tokens that the plan allows for a source and its outputs."""
    micro_batch: int
    """For the passes that need no gradient."""
    multiple: int = 1
    """Rows are lengthened to a multiple of this, which GPU kernels want."""

    def split(
        self, groups: Sequence[Completions], share: Sharding, keep_whole: bool = False
    ) -> list[list[Completions]]:
        """This rank's micro-batches, of which there is at least one.

        Unless `keep_whole`, a group that is too large for one micro-batch goes into several.
        """
        room = share.micro_batch * self.allowance
        parts = groups if keep_whole else [x for g in groups for x in self._parts(g, room)]
        sizes = np.array([self._size(part) for part in parts], np.int64)
        held = int(sizes.sum())
        if not self.objective.shares_prefixes:
            lengths = [len(p.prompt) + len(output) for p in parts for output in p.outputs]
            held = len(lengths) * max(lengths, default=0)
        count = share.passes(max(1, len(groups), held / self.allowance))
        count = min(count, max(1, math.ceil(len(parts) / share.ranks)))
        mine = balanced(sizes, count * share.ranks)[share.rank :: share.ranks]
        return [[parts[index] for index in indices] for indices in mine]

    def batch(self, groups: Sequence[Completions]) -> MicroBatch:
        values = np.array([value for group in groups for value in group.values], np.float32)
        return {**self.objective.layout(groups, self.multiple), "values": values}

    def token_log_probs(
        self, model: CompletionLogProbs, groups: Sequence[Completions]
    ) -> list[list[torch.Tensor]]:
        """Of each group's outputs, computed on this rank alone and with no gradient."""
        numbered = [
            group._replace(values=[n] * len(group.outputs)) for n, group in enumerate(groups)
        ]
        found: list[list[torch.Tensor]] = [[] for _ in groups]
        for part in filter(None, self.split(numbered, Sharding(0, 1, self.micro_batch), True)):
            lengths = [len(output) for group in part for output in group.outputs]
            batch = self.batch(part)
            outputs = torch.from_numpy(log_probs_of(model, batch)).split(lengths)
            for number, log_probs in zip(batch["values"], outputs, strict=True):
                found[int(number)].append(log_probs)
        return found

    def _size(self, group: Completions) -> int:
        """The most tokens that it adds to a micro-batch."""
        prompts = 1 if self.objective.shares_prefixes else len(group.outputs)
        return prompts * len(group.prompt) + sum(map(len, group.outputs))

    def _parts(self, group: Completions, room: int) -> Iterator[Completions]:
        half = len(group.outputs) // 2
        if self._size(group) <= room or not half:
            yield group
            return
        for part in (slice(half), slice(half, None)):
            smaller = Completions(group.prompt, group.outputs[part], group.values[part])
            yield from self._parts(smaller, room)


def log_probs_of(model: CompletionLogProbs, batch: MicroBatch) -> np.ndarray:
    """Each token of each output, from a model that is not being trained."""
    with attention_kernels(cudnn_first=False), fast_linear_layers(model):
        return model.log_probs(on_device(batch, model.model.device))[0].cpu().numpy()
