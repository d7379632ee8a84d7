"""A few real updates on random tokens, to measure what the plan only estimates."""

import numpy as np
from torch import nn

from llmmt.models.attention import fastest_attention
from llmmt.runtime.devices import peak_memory
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.progress import progress
from llmmt.train.batches import MicroBatch, Update
from llmmt.train.faults import explained_faults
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
    ids = np.random.default_rng(0).integers(vocabulary, size=(plan.micro_batch, work.length))
    picks = np.arange(ids.size - 1)
    batch: MicroBatch = {"ids": ids, "picks": picks, "targets": ids.ravel()[1:]}
    passes = [min(2, plan.passes), plan.passes, plan.passes]
    with explained_faults(), progress("measuring", sum(passes), "passes") as bar:
        worker = Worker(objective, settings, plan, group, varying_shapes=False)
        seconds = []
        with fastest_attention(worker.device, varying_shapes=False):
            for count in passes:
                update = Update([batch] * count, count * ids.size * group.size, 0)
                seconds.append(worker.learn(update, settings.learning_rate).seconds)
                bar.update(count)
    peak = peak_memory(worker.device)
    return Measurement(peak=max(group.gather(peak)), seconds=max(group.gather(min(seconds[1:]))))
