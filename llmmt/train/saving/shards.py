"""The tensors of a checkpoint. Each rank writes the parts that it holds, and reads those it needs.

A part is a run of a flattened parameter, stored under `PARAMETER/SLOT/OFFSET`. Any split can be
put together from any other, so a run resumes on any number of GPUs and any ZeRO stage. A key with
no offset is a whole tensor, as in checkpoints of format 1.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from math import prod
from pathlib import Path
from threading import Event
from typing import NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint
from llmmt.train.engines.base import SLOTS, Slot, TrainingEngine
from llmmt.train.saving.folders import flush_to_disk

_FILE_BYTES = 2**30


class ShardWriter:
    """One rank's files of one checkpoint."""

    def __init__(
        self,
        folder: Path,
        rank: int,
        engine: TrainingEngine,
        parameters: Mapping[str, nn.Parameter],
    ) -> None:
        self._folder, self._rank = folder, rank
        self._engine, self._parameters = engine, parameters
        self._copies: list[dict[str, Tensor]] = []
        self._fingerprints: dict[str, str] = {}

    def copy_to_host(self, room: float) -> int:
        """Copy the engine's state, and return its size. What exceeds `room` is written now."""
        total = held = in_file = 0
        for name, parameter in self._parameters.items():
            for slot in SLOTS:
                offset, part = self._engine.shard(parameter, slot)
                if not part.numel():
                    continue
                if not self._copies or in_file >= _FILE_BYTES:
                    while self._copies and held + _FILE_BYTES > room:
                        held -= self._write_one()
                    self._copies.append({})
                    in_file = 0
                self._copies[-1][f"{name}/{slot}/{offset}"] = part.to("cpu", copy=True)
                total, held, in_file = (n + part.nbytes for n in (total, held, in_file))
        return total

    def write(self, cancelled: Event) -> dict[str, str]:
        """Write the copies, freeing each. Returns the fingerprint of each of this rank's files."""
        while self._copies:
            if cancelled.is_set():
                raise LlmmtError("Saving was interrupted. Earlier checkpoints are intact.")
            self._write_one()
        return self._fingerprints

    def _write_one(self) -> int:
        file = self._folder / f"rank-{self._rank}-{len(self._fingerprints)}.safetensors"
        tensors = self._copies.pop(0)
        save_file(tensors, file)
        self._fingerprints[file.name] = fingerprint([file])  # while the page cache has it
        flush_to_disk(file)
        return sum(tensor.nbytes for tensor in tensors.values())


class _Part(NamedTuple):
    file: Path
    key: str
    start: int
    stop: int


def load_shards(
    files: Iterable[Path],
    engine: TrainingEngine,
    parameters: Mapping[str, nn.Parameter],
    slots: tuple[Slot, ...],
) -> None:
    stored = _parts_in(files, parameters)
    for name, parameter in parameters.items():
        start, own = engine.shard(parameter, "weight")
        stop = start + own.numel()
        for slot in slots if own.numel() else ():
            parts = stored[name, slot]
            # The engine reads only this rank's run of it, and untouched pages take no memory.
            whole, filled = torch.empty(max((part.stop for part in parts), default=0)), 0
            for part in parts:
                first, last = max(start, part.start), min(stop, part.stop)
                if first < last:
                    with safe_open(part.file, "pt") as tensors:
                        values = tensors.get_tensor(part.key).flatten()
                        whole[first:last] = values[first - part.start : last - part.start]
                    filled += last - first
            if filled != own.numel():
                raise LlmmtError(
                    f"The checkpoint does not hold {name} as this model has it. Resume with the "
                    "versions of transformers and peft that the run began with."
                )
            # ZeRO-3 leaves its parameters empty, and takes flat values.
            engine.write(parameter, slot, whole.view_as(parameter) if parameter.numel() else whole)


def _parts_in(files: Iterable[Path], names: Container[str]) -> dict[tuple[str, str], list[_Part]]:
    parts = defaultdict(list)
    for file in files:
        with safe_open(file, "pt") as tensors:
            for key in tensors.keys():  # noqa: SIM118 (not a dict)
                name, slot, *offset = key.split("/")
                if name not in names:  # format 1 may hold the whole of a multimodal model
                    name = name.replace(".language_model.", ".")
                start = int(offset[0]) if offset else 0
                size = prod(tensors.get_slice(key).get_shape())
                parts[name, slot].append(_Part(file, key, start, start + size))
    return parts
