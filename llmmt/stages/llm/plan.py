"""`llmmt plan`: whether a training job fits, how, and for how long, with no GPU and no weights."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveFloat, PositiveInt

from llmmt.models.folders import ModelFolder, ModelName
from llmmt.report.plans import Forecast
from llmmt.runtime.distributed import process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import deepspeed_launcher, run_launched
from llmmt.runtime.ranks import Ranks
from llmmt.runtime.settings import stage
from llmmt.stages.llm.align.settings import AlignMethod, AlignSettings, SamplingSettings
from llmmt.stages.llm.align.workload import workload
from llmmt.stages.llm.methods import LoraSettings
from llmmt.tokens.rows import PackedRows
from llmmt.train.planning.cards import CardName
from llmmt.train.planning.plan import Measurement
from llmmt.train.settings import FitSettings, TrainSettings

if TYPE_CHECKING:
    from llmmt.train.planning.plan import Plan, Workload


class PlanJob(FitSettings, LoraSettings, SamplingSettings):
    model: ModelName
    """The model's folder or hub name. Only its config.json is read."""
    method: Literal["pretrain", "full", "lora", "qlora"] = "pretrain"  # type: ignore[assignment]
    """What is trained: every weight (pretrain, or full for fine-tuning), or an adapter."""
    stage: Literal["pretrain", "sft"] | None = None
    """What is planned. By default sft, unless --method is pretrain."""
    align: AlignMethod | None = None
    """Plan `llmmt align` with this method instead. --method then stands for its --tune."""
    gpus: PositiveInt = 1
    """How many cards."""
    memory: PositiveFloat | None = None
    """Gigabytes on each card. With neither this nor --card, the devices at hand are used."""
    card: CardName | None = None
    """The kind of card, for the time. By default the one nearest in memory."""
    batch_size: PositiveInt | None = None
    """Rows or pairs in one update. By default 256 rows, 64 pairs, or 32 sources to align."""
    length: PositiveInt | None = None
    """Tokens in a row or a pair. By default 2,048 a row, or 128 a pair."""
    data: Path | None = None
    """Packed rows, which give the length and the number of tokens."""
    tokens: PositiveFloat | None = None
    """All the tokens to train on, as in 1.84e9, for the total time."""
    measure: bool = False
    """Try a few real updates on this machine's devices, with random weights and tokens."""

    @property
    def is_pretraining(self) -> bool:
        return (self.stage or self.method) == "pretrain" and not self.align

    def check(self) -> None:
        super().check()
        if self.measure and (self.memory or self.card):
            raise LlmmtError("--measure uses the devices at hand. Leave --memory and --card out.")
        if self.align and (self.stage or self.data):
            raise LlmmtError("--align plans `llmmt align`. Leave --stage and --data out.")
        if self.align and self.measure:
            raise LlmmtError(
                "--measure trains random weights, whose samples never end. Run `llmmt align "
                "--max-steps 3` instead: its manifest has the speed and the peak memory."
            )
        fields = SamplingSettings.model_fields.items()
        if not self.align and (given := [n for n, x in fields if getattr(self, n) != x.default]):
            raise LlmmtError(f"--{given[0].replace('_', '-')} is for alignment. Add --align grpo.")


@stage(PlanJob)
def plan(job: PlanJob) -> Forecast:
    """Choose the micro-batch, recomputation and offloading, and estimate memory, disk and time."""
    job.check()
    folder = ModelFolder(job.model)
    rows = PackedRows.open(job.data) if job.data else None
    usual = min(2048, folder.max_length or 2048) if job.is_pretraining else 128
    if job.measure and job.gpus > 1 and not Ranks.from_environment().launched:
        return Forecast(**run_launched(deepspeed_launcher(job.gpus), "plan", job, None))

    from llmmt.stages.llm.model import size_of
    from llmmt.train.planning.hardware import Hardware
    from llmmt.train.planning.plan import Workload
    from llmmt.train.planning.planner import Planner

    if job.memory or job.card:
        hardware = Hardware.described(job.gpus, job.memory, job.card)
    else:
        hardware = Hardware.at_hand(process_group()).times(job.gpus)
    length = rows.length if rows else job.length or usual
    if job.align:  # a pair is half prompt, half translation
        size = job.batch_size or AlignSettings.model_fields["batch_size"].default
        work = workload(job, job.align, size, length / 2, length / 2, hardware.is_gpu, 2 * length)
    else:
        size = job.batch_size or (256 if job.is_pretraining else 64)
        work = Workload(size, length, has_fixed_rows=job.is_pretraining or job.measure)
    shape = size_of(folder, job.lora(job.is_pretraining))
    planner = Planner(shape, work, hardware, job)
    chosen = planner.choose(trust_overrides=job.measure)
    tokens = job.tokens or (int(rows.lengths.sum()) if rows else None)
    return Forecast(
        choice=chosen.summary,
        **chosen.model_dump(include={"micro_batch", "recompute", "offload", "memory", "available"}),
        **chosen.model_dump(include={"reused", "host_memory", "exchanged", "seconds"}),
        parameters=shape.parameters,
        trained_parameters=shape.trainable,
        peak=chosen.peak,
        disk=planner.costs.disk,
        tokens_an_update=work.batch_size * work.length,
        updates=math.ceil(tokens / (work.batch_size * length)) if tokens else None,
        measured=_measure(job, folder, work, chosen) if job.measure else None,
    )


def _measure(job: PlanJob, folder: ModelFolder, work: "Workload", chosen: "Plan") -> Measurement:
    from llmmt.stages.llm.model import load_trainable
    from llmmt.train.planning.trial import try_updates

    settings = TrainSettings(**job.model_dump(include=set(FitSettings.model_fields)))
    lora = job.lora(job.is_pretraining)
    trainable_model = load_trainable(folder, settings, work.length, lora, random_weights=True)
    vocabulary = trainable_model.objective.model.get_input_embeddings().num_embeddings
    return try_updates(
        trainable_model.objective, vocabulary, work, settings, chosen, process_group()
    )
