"""Checkpoints: whole fp32 tensors in safetensors files, so any engine on any GPUs can resume."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied
from llmmt.runtime.fingerprint import fingerprint
from llmmt.runtime.progress import say
from llmmt.train.engines.base import SLOTS, Slot, TrainingEngine

_KEPT = 2
_SHARD_BYTES = 2**31
_STATE = "state.json"


class State(BaseModel):
    """All that a run knows besides its tensors. Data order and dropout follow from `step`."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0
    """Spent in updates."""
    curve: list[dict[str, float]] = []
    """One entry for each dev evaluation."""
    before: dict[str, float] = {}
    recent_loss: float = 0
    recent_targets: int = 0
    shards: dict[str, str] = {}
    """The fingerprint of each file of tensors."""


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield a place to write; it becomes `folder` once it is safely on disk."""
    aside = emptied(folder.with_name("unfinished"))
    yield aside
    for file in aside.iterdir():
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    shutil.rmtree(folder, ignore_errors=True)
    aside.rename(folder)


def step_folder(parent: Path, step: int) -> Path:
    return parent / f"step-{step}"


def steps_in(parent: Path) -> list[int]:
    return sorted(int(folder.name.removeprefix("step-")) for folder in parent.glob("step-*"))


class Checkpoints:
    def __init__(
        self,
        folder: Path,
        engine: TrainingEngine,
        parameters: dict[str, nn.Parameter],
        group: ProcessGroup,
    ) -> None:
        self._folder, self._engine, self._parameters, self._group = (
            folder,
            engine,
            parameters,
            group,
        )

    def save(self, state: State) -> None:
        shards = self._shards()

        def write() -> None:
            try:
                with whole_folder(step_folder(self._folder, state.step)) as folder:
                    state.shards = {}
                    for number, tensors in enumerate(shards):
                        file = folder / f"{number}.safetensors"
                        save_file(tensors, file)
                        state.shards[file.name] = fingerprint([file])
                    (folder / _STATE).write_text(state.model_dump_json())
            except (OSError, SafetensorError) as error:
                _exhaust(shards)  # the other ranks are waiting to send the rest
                shutil.rmtree(self._folder / "unfinished", ignore_errors=True)
                raise LlmmtError(
                    f"The checkpoint of update {state.step} could not be written to {self._folder} "
                    f"({error}). Earlier ones are intact: free some space and run it again."
                ) from None
            for old in steps_in(self._folder)[:-_KEPT]:
                shutil.rmtree(step_folder(self._folder, old))

        if not self._group.is_main:
            _exhaust(shards)
        self._group.on_main(write)

    def states(self) -> Iterator[State]:
        for step in steps_in(self._folder):
            if state := self._read_state(step):
                yield state

    def newest(self) -> State | None:
        """The newest checkpoint that is whole."""
        return self._group.on_main(self._newest)

    def load(self, state: State, slots: tuple[Slot, ...]) -> None:
        for shard in state.shards:
            with safe_open(step_folder(self._folder, state.step) / shard, "pt") as tensors:
                for key in tensors.keys():  # noqa: SIM118 (not a dict)
                    name, _, slot = key.rpartition("/")
                    if slot in slots:
                        self._engine.write(self._parameters[name], slot, tensors.get_tensor(key))

    def _shards(self) -> Iterator[dict[str, Tensor]]:
        shard: dict[str, Tensor] = {}
        size = 0
        for name, parameter in self._parameters.items():
            for slot in SLOTS:
                tensor = self._engine.read(parameter, slot)
                if self._group.is_main:
                    shard[f"{name}/{slot}"] = tensor.cpu().contiguous()
                    size += tensor.nbytes
            if size >= _SHARD_BYTES:
                yield shard
                shard, size = {}, 0
        if shard:
            yield shard

    def _read_state(self, step: int) -> State | None:
        try:
            return State.model_validate_json(
                (step_folder(self._folder, step) / _STATE).read_bytes()
            )
        except (FileNotFoundError, ValidationError):
            return None

    def _newest(self) -> State | None:
        steps = steps_in(self._folder)
        for step in reversed(steps):
            folder, state = step_folder(self._folder, step), self._read_state(step)
            if state and all(
                (folder / name).exists() and fingerprint([folder / name]) == expected
                for name, expected in state.shards.items()
            ):
                for damaged in (step_folder(self._folder, s) for s in steps if s > step):
                    say(f"{damaged} is damaged; going back to update {step}")
                    shutil.rmtree(damaged)
                return state
        if steps:
            raise LlmmtError(
                f"Every checkpoint in {self._folder} is damaged. Restore one from a copy, or "
                "remove that folder to start again."
            )
        return None


def _exhaust(shards: Iterator[dict[str, Tensor]]) -> None:
    for _ in shards:
        pass
