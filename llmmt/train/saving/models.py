"""The loadable models that a run keeps: the best so far, snapshots, and the result."""

import os
import shutil
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.files import emptied
from llmmt.runtime.ranks import Ranks
from llmmt.train.engines.base import TrainingEngine, trainable
from llmmt.train.saving.folders import (
    UNFINISHED,
    flush_to_disk,
    publish,
    step_folder,
    steps_in,
    write_unfinished,
)
from llmmt.train.saving.writer import BackgroundWriter
from llmmt.train.task import TrainingTask


class SavedModels:
    def __init__(
        self,
        folder: Path,
        task: TrainingTask,
        engine: TrainingEngine,
        group: ProcessGroup,
        writer: BackgroundWriter,
    ) -> None:
        self._folder, self._task, self._engine = folder, task, engine
        self._group, self._writer = group, writer
        self._parameters = trainable(task.objective).values()
        # Under ZeRO-3 a parameter is empty, and ds_numel is its size.
        self._size = sum(getattr(p, "ds_numel", p.numel()) * p.itemsize for p in self._parameters)

    def save(self, step: int) -> None:
        """Every rank must call it. It returns once the main rank has the weights in host memory."""
        if self._size > self._writer.spare_memory():
            self._writer.wait()  # for the memory that earlier copies hold
        weights = self._copy_to_host()

        def write() -> None:
            aside = emptied(self._folder / UNFINISHED)
            self._task.save(weights, aside)
            for file in aside.iterdir():
                flush_to_disk(file)
            publish(self._folder, step)

        what, alone = f"The model of update {step:,}", ProcessGroup(Ranks())
        job = partial(write_unfinished, alone, what, self._folder, write)
        self._group.on_main(lambda: self._writer.submit(job, self._size))

    def keep_only(self, steps: Collection[int]) -> None:
        for step in set(steps_in(self._folder)) - set(steps):
            shutil.rmtree(step_folder(self._folder, step))

    def copy_mean(self, steps: Sequence[int], destination: Path) -> None:
        """Linked, not moved: the run must stay resumable until its result is published."""
        folders = [step_folder(self._folder, step) for step in steps]
        shutil.copytree(folders[0], destination, copy_function=_link, dirs_exist_ok=True)
        for file in folders[0].glob("*.safetensors") if len(folders) > 1 else ():
            models = [load_file(folder / file.name) for folder in folders]
            mean = {
                name: torch.stack([m[name].float() for m in models]).mean(0).to(first.dtype)
                for name, first in models[0].items()
            }
            (destination / file.name).unlink()  # or the candidate would be overwritten too
            save_file(mean, destination / file.name, {"format": "pt"})

    def _copy_to_host(self) -> dict[nn.Parameter, Tensor]:
        weights = {}
        for parameter in self._parameters:
            is_sharded = hasattr(parameter, "ds_numel")
            value = self._engine.read(parameter, "weight") if is_sharded else parameter
            if self._group.is_main:
                weights[parameter] = value.detach().to("cpu", parameter.dtype, copy=True)
        return weights


def _link(source: str, destination: str) -> None:
    Path(destination).unlink(missing_ok=True)
    try:
        os.link(source, destination)
    except OSError:  # the file system has no hard links
        shutil.copy2(source, destination)
