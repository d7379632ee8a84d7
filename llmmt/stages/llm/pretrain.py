"""`llmmt pretrain`: continual pretraining on packed rows."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from llmmt.models.folders import ModelFolder, ModelName
from llmmt.runtime.distributed import process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.settings import Role, as_list, stage
from llmmt.stages.llm.methods import LoraSettings, Method
from llmmt.tokens.rows import Mixture, PackedRows, Source
from llmmt.train.batches import Batches, RowBatches
from llmmt.train.settings import Count, TrainSettings

_MOST_HELD_OUT = 256


class PretrainSettings(TrainSettings, LoraSettings, title="Pretraining"):
    method: Method = "full"
    eval_every: Count = None
    replay_share: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The share of all rows that --replay takes."""
    snapshot_every: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """Updates between loadable copies of the weights, kept in OUT/snapshots."""


class PretrainJob(PretrainSettings, OutputJob):
    model: ModelName
    """The model to continue from, or an adapter: its folder or hub name."""
    data: Annotated[list[Path], Field(min_length=1), BeforeValidator(as_list)]
    """One or more folders from `llmmt pack`."""
    weights: list[PositiveFloat] | None = None
    """How many times an epoch goes through each folder of --data, as in 1 0.5."""
    dev: Path | None = None
    """Packed rows for the dev loss. By default a hundredth of the rows, up to 256, is held out."""
    replay: Path | None = None
    """Monolingual rows from `llmmt pack-text`, mixed in so that the model forgets less."""
    mono_dev: Path | None = None
    """Held-out monolingual rows, whose loss before and after shows what was forgotten."""

    @model_validator(mode="after")
    def _a_weight_for_each_folder(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.data):
            raise ValueError(f"give {len(self.data)} weights, one for each folder of data")
        return self

    def folders(self) -> dict[str, list[Path]]:
        single = {"dev": self.dev, "replay": self.replay, "mono_dev": self.mono_dev}
        return {"data": self.data} | {name: [path] for name, path in single.items() if path}

    def output(self) -> Output:
        inputs = {
            name: [file for folder in folders for file in PackedRows.files(folder)]
            for name, folders in self.folders().items()
        }
        inputs["model"] = ModelFolder(self.model).files
        return Output("pretrain", self, inputs, precious=True, resumable=True)


@stage(PretrainJob)
def pretrain(job: PretrainJob) -> Manifest:
    """Continue a model's pretraining, with the next-token loss on every token."""
    job.check()
    folder = ModelFolder(job.model)
    job.check_model(folder)
    rows = {path: _open_rows(path, folder) for paths in job.folders().values() for path in paths}
    training, dev = _split(job, rows)
    output = job.output()
    if finished := output.finished():
        return finished

    from llmmt.convert.trained import finish_trained
    from llmmt.stages.llm.model import load_trainable, size_of
    from llmmt.train.loop import train
    from llmmt.train.planning.hardware import Hardware
    from llmmt.train.planning.plan import Workload
    from llmmt.train.planning.planner import Planner
    from llmmt.train.precision import with_precision
    from llmmt.train.task import TrainingTask

    group, longest = process_group(), max(packed.length for packed in rows.values())
    work = Workload(min(job.batch_size, len(training)), longest, has_fixed_rows=True)
    lora = job.lora(pretraining=True)
    size = size_of(folder, lora)
    with group.writing(output) as draft:
        job = with_precision(job, folder, training.rows, group, draft)
        plan = Planner(size, work, Hardware.at_hand(group), job).choose()
        trainable_model = load_trainable(folder, job, longest, lora, examples=training.rows)
        draft.manifest.results = {"rows_an_epoch": len(training)}
        draft.manifest.results["trained_parameters"] = size.trainable
        if "dev_loss" in dev:
            draft.manifest.results["dev_rows"] = len(dev["dev_loss"])
        task = TrainingTask(
            trainable_model.objective,
            training,
            trainable_model.save,
            dev,
            snapshot_every=job.snapshot_every,
        )
        train(task, job, plan, group, draft)
        group.on_main(lambda: finish_trained(draft, folder))
    return draft.manifest


def _open_rows(path: Path, model: ModelFolder) -> PackedRows:
    rows = PackedRows.open(path)
    if rows.manifest.inputs.get("tokenizer") not in model.tokenizer.fingerprints:
        raise LlmmtError(
            f"{path} was packed with the tokenizer of {rows.manifest.settings.get('tokenizer')}, "
            f"which is not that of {model.name}. Pack again with --tokenizer {model.name}."
        )
    model.check_tokenizer_fits()
    if model.max_length and rows.length > model.max_length:
        raise LlmmtError(
            f"{path} has rows of {rows.length:,} tokens, but {model.name} takes only "
            f"{model.max_length:,}. Pack again with --length {model.max_length}."
        )
    return rows


def _split(job: PretrainJob, rows: dict[Path, PackedRows]) -> tuple[RowBatches, dict[str, Batches]]:
    def shuffled(path: Path) -> Source:
        order = np.random.default_rng(0).permutation(len(rows[path]))
        return Source(rows[path], order, len(order))

    training, held_out = [], [shuffled(job.dev)] if job.dev else []
    for path, weight in zip(job.data, job.weights or [1] * len(job.data), strict=True):
        packed, order, count = shuffled(path)
        held = 0 if job.dev or count < 10 else min(_MOST_HELD_OUT, max(1, count // 100))
        training.append(Source(packed, order[held:], max(1, round(weight * (count - held)))))
        held_out += [Source(packed, order[:held], held)] if held else []
    if job.replay:
        odds = job.replay_share / (1 - job.replay_share)
        per_epoch = max(1, round(odds * len(Mixture(training))))
        training.append(shuffled(job.replay)._replace(per_epoch=per_epoch))
    dev = {"dev_loss": held_out, "mono_loss": [shuffled(job.mono_dev)] if job.mono_dev else []}
    return RowBatches(Mixture(training)), {n: RowBatches(Mixture(s)) for n, s in dev.items() if s}
