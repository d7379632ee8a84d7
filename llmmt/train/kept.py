"""The models that a run keeps: the best so far, snapshots, and the result."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.train.checkpoints import step_folder, steps_in, whole_folder
from llmmt.train.engines.base import TrainingEngine, trainable
from llmmt.train.task import TrainingTask


class SavedModels:
    def __init__(
        self, folder: Path, task: TrainingTask, engine: TrainingEngine, group: ProcessGroup
    ) -> None:
        self._folder, self._task, self._engine, self._group = folder, task, engine, group

    def save(self, step: int) -> None:
        weights = {}
        for parameter in trainable(self._task.objective).values():
            value = self._engine.read(parameter, "weight")
            if self._group.is_main:
                weights[parameter] = value.to(parameter.dtype).cpu()

        def write() -> None:
            try:
                with whole_folder(step_folder(self._folder, step)) as folder:
                    self._task.save(weights, folder)
            except (OSError, SafetensorError) as error:
                raise LlmmtError(
                    f"The model could not be written to {self._folder} ({error}). Checkpoints are "
                    "intact: free some space, and run the same command."
                ) from None

        self._group.on_main(write)

    def keep_only(self, steps: Collection[int]) -> None:
        if self._group.is_main:
            for step in set(steps_in(self._folder)) - set(steps):
                shutil.rmtree(step_folder(self._folder, step))

    def copy_mean(self, steps: Sequence[int], destination: Path) -> None:
        """Copied, not moved: the run must stay resumable until its result is published."""
        folders = [step_folder(self._folder, step) for step in steps]
        shutil.copytree(folders[0], destination, dirs_exist_ok=True)
        for file in folders[0].glob("*.safetensors") if len(folders) > 1 else ():
            models = [load_file(folder / file.name) for folder in folders]
            mean = {
                name: torch.stack([m[name].float() for m in models]).mean(0).to(first.dtype)
                for name, first in models[0].items()
            }
            save_file(mean, destination / file.name, {"format": "pt"})
