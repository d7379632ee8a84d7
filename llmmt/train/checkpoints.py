"""Checkpoints: the fp32 weights, the optimizer's moments and the run's counters."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ValidationError
from torch import nn

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied, replace_file
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.progress import say
from llmmt.train.engines.base import Slot, TrainingEngine
from llmmt.train.saving.folders import (
    UNFINISHED,
    publish,
    step_folder,
    steps_in,
    write_unfinished,
)
from llmmt.train.saving.shards import ShardWriter, load_shards
from llmmt.train.saving.writer import BackgroundWriter

_KEPT = 2
# Format 1 named it otherwise. An llmmt that knows only whole tensors must not find this one.
_STATE, _FORMAT_1_STATE = "checkpoint.json", "state.json"


class State(BaseModel):
    """All that a run knows besides its tensors. Data order and dropout follow from `step`."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0
    """Spent in updates."""
    saving_seconds: float = 0
    """Spent waiting for checkpoints and models to be saved."""
    curve: list[dict[str, float]] = []
    """One entry for each dev evaluation."""
    before: dict[str, float] = {}
    """The dev figures before the first update."""
    recent_loss: float = 0
    recent_targets: int = 0
    recent_figures: dict[str, tuple[float, int]] = {}
    """The sum and the count of each further figure, since the last evaluation."""
    fp8_peaks: list[float] = []
    """The largest values seen lately, which give FP8 its scales."""
    shards: dict[str, str] = {}
    """The fingerprint of each file of tensors."""


class Checkpoints:
    """Every rank must call `save`, `newest` and `load`."""

    def __init__(
        self,
        folder: Path,
        engine: TrainingEngine,
        parameters: dict[str, nn.Parameter],
        group: ProcessGroup,
        writer: BackgroundWriter,
    ) -> None:
        self._folder, self._engine, self._parameters = folder, engine, parameters
        self._group, self._writer = group, writer
        self._writers_group = group.background
        self.saved_step = 0
        """That of the newest checkpoint on disk."""

    def save(self, state: State) -> None:
        """Returns once the tensors are in host memory. The writer's thread does the rest."""
        state, aside = state.model_copy(deep=True), self._folder / UNFINISHED
        what = f"The checkpoint of update {state.step:,}"
        shards = ShardWriter(aside, self._group.rank, self._engine, self._parameters)

        def finish() -> None:
            group = self._writers_group
            files = write_unfinished(
                group, what, self._folder, partial(shards.write, self._writer.cancelled)
            )
            state.shards = {name: mark for own in files for name, mark in own.items()}
            write_unfinished(group, what, self._folder, lambda: self._commit(state))
            self.saved_step = state.step

        self._writer.wait()
        self._group.on_main(lambda: emptied(aside))
        room = self._writer.spare_memory()
        sizes = write_unfinished(self._group, what, self._folder, lambda: shards.copy_to_host(room))
        self._writer.submit(finish, sum(sizes))

    def states(self) -> Iterator[State]:
        for step in steps_in(self._folder):
            if state := self._read_state(step):
                yield state

    def newest(self) -> State | None:
        """The newest checkpoint that is whole. Damaged ones after it are removed."""
        steps = self._group.on_main(lambda: steps_in(self._folder))
        for state in reversed(self._group.on_main(lambda: list(self.states()))):
            if all(self._group.gather(self._own_share_is_intact(state))):
                for damaged in (step_folder(self._folder, s) for s in steps if s > state.step):
                    say(f"{damaged} is damaged; going back to update {state.step}")
                    if self._group.is_main:
                        shutil.rmtree(damaged)
                self.saved_step = state.step
                return state
        if steps:
            raise LlmmtError(
                f"Every checkpoint in {self._folder} is damaged. Restore one from a copy, or "
                "remove that folder to start again."
            )
        return None

    def load(self, state: State, slots: tuple[Slot, ...]) -> None:
        files = [step_folder(self._folder, state.step) / name for name in state.shards]
        self._group.on_each(lambda: load_shards(files, self._engine, self._parameters, slots))

    def _commit(self, state: State) -> None:
        if not self._group.is_main:
            return
        replace_file(self._folder / UNFINISHED / _STATE, state.model_dump_json().encode())
        publish(self._folder, state.step)
        for old in steps_in(self._folder)[:-_KEPT]:
            shutil.rmtree(step_folder(self._folder, old))

    def _read_state(self, step: int) -> State | None:
        for name in (_STATE, _FORMAT_1_STATE):
            with suppress(FileNotFoundError, ValidationError):
                file = step_folder(self._folder, step) / name
                return State.model_validate_json(file.read_bytes())
        return None

    def _own_share_is_intact(self, state: State) -> bool:
        """The ranks divide the files to check among them."""
        folder = step_folder(self._folder, state.step)
        return all(
            (folder / name).exists() and fingerprint([folder / name]) == state.shards[name]
            for name in list(state.shards)[self._group.rank :: self._group.size]
        )
