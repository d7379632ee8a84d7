"""A few real updates on random tokens, to measure what the plan only estimates."""

import numpy as np
from torch import nn

from llmmt.models.attention import fastest_attention
from llmmt.report.plans import Measurement
from llmmt.runtime.devices import peak_memory
from llmmt.runtime.progress import progress
from llmmt.runtime.team import Team
from llmmt.train.batches import Batch, Update
from llmmt.train.faults import explained_faults
from llmmt.train.plan import Plan, Workload
from llmmt.train.settings import TrainSettings
from llmmt.train.worker import Worker


def try_updates(
    objective: nn.Module,
    vocabulary: int,
    work: Workload,
    settings: TrainSettings,
    plan: Plan,
    team: Team,
) -> Measurement:
    """One short update to compile and to fill the optimizer, then two whole ones."""
    ids = np.random.default_rng(0).integers(vocabulary, size=(plan.micro_batch, work.length))
    picks = np.arange(ids.size - 1)
    batch: Batch = {"ids": ids, "picks": picks, "targets": ids.ravel()[1:]}
    passes = [min(2, plan.passes), plan.passes, plan.passes]
    with explained_faults(), progress("measuring", sum(passes), "passes") as bar:
        worker = Worker(objective, settings, plan, team, varying_shapes=False)
        seconds = []
        with fastest_attention(worker.device, varying_shapes=False):
            for count in passes:
                update = Update([batch] * count, count * ids.size * team.count, 0)
                seconds.append(worker.learn(update, settings.learning_rate).seconds)
                bar.update(count)
    peak = peak_memory(worker.device)
    return Measurement(peak=max(team.gather(peak)), seconds=max(team.gather(min(seconds[1:]))))
