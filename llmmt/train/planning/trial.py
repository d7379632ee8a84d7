"""A few real updates on random tokens, to measure the memory and time that the plan estimates."""

import numpy as np
from torch import nn

from llmmt.runtime.devices import peak_memory
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.progress import progress
from llmmt.tokens.sequences import Ints
from llmmt.train.batches import MicroBatch, Sharding, Update
from llmmt.train.faults import check_compilers, explained_faults
from llmmt.train.planning.plan import Measurement, Plan, Workload
from llmmt.train.settings import TrainSettings
from llmmt.train.worker import Worker


def try_updates(
    objective: nn.Module,
    vocabulary: int,
    work: Workload,
    settings: TrainSettings,
    plan: Plan,
    group: ProcessGroup,
) -> Measurement:
    """One short update to compile and to fill the optimizer, then two whole ones."""
    check_compilers(plan)
    rows = _RandomRows(vocabulary, work.length, plan.micro_batch)
    passes = [min(2, plan.passes), plan.passes, plan.passes]
    with explained_faults(), progress("measuring", sum(passes), "passes") as bar:
        worker = Worker(objective, settings, plan, group, varying_shapes=False, batches=rows)
        seconds = []
        for count in passes:
            update = rows.update(np.arange(count * plan.micro_batch * group.size), worker.share)
            seconds.append(worker.learn(update, settings.learning_rate).seconds)
            bar.update(count)
    peak = peak_memory(worker.device)
    return Measurement(peak=max(group.gather(peak)), seconds=max(group.gather(min(seconds[1:]))))


class _RandomRows:
    """One micro-batch of random tokens, as often as it is asked for."""

    def __init__(self, vocabulary: int, length: int, micro_batch: int) -> None:
        self._ids = np.random.default_rng(0).integers(vocabulary, size=(micro_batch, length))

    def __len__(self) -> int:
        return len(self._ids)

    def update(self, indices: Ints, share: Sharding) -> Update:
        ids, tokens = self._ids, len(indices) * self._ids.shape[1]
        batch: MicroBatch = {
            "ids": ids,
            "picks": np.arange(ids.size - 1),
            "targets": ids.ravel()[1:],
        }
        return Update([batch] * share.passes(len(indices)), tokens, tokens)
