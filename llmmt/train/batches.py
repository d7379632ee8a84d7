"""Splitting an update into micro-batches for gradient accumulation, the same way on every rank."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from llmmt.tokens.examples import Examples
from llmmt.tokens.rows import Mixture
from llmmt.tokens.sequences import Ints

if TYPE_CHECKING:
    import torch

MicroBatch = dict[str, NDArray[Any]]
"""The arguments of one forward pass."""
TOKEN_SLACK = 1.25
"""A micro-batch of pairs may hold this much more than the mean number of tokens."""
_PADDING_SPAN = 16  # padding counts as examples this long: flash attention gives each a whole tile


class Update(NamedTuple):
    passes: Iterable[MicroBatch]
    """This rank's micro-batches. All ranks get as many, as ZeRO exchanges gradients after each."""
    targets: int
    """What the summed loss is divided by: the tokens or triples that carry loss, on all ranks."""
    tokens: int
    """All real tokens, over all ranks."""
    figures: Callable[[], dict[str, float]] = dict
    """More to log, such as the mean reward. Every rank calls it once the update is made."""


class Sharding(NamedTuple):
    """This rank, the number of ranks, and the micro-batch size."""

    rank: int
    ranks: int
    micro_batch: int

    def passes(self, examples: float) -> int:
        return math.ceil(examples / (self.ranks * self.micro_batch))


class Batches(Protocol):
    def __len__(self) -> int: ...

    def update(self, indices: Ints, share: Sharding) -> Update:
        """Index `i` is example `i % len(self)`, in epoch `i // len(self)`."""


def balanced(sizes: Ints, bins: int) -> list[Ints]:
    """The indices of `sizes`, in bins of similar sums: largest first, into the emptiest."""
    loads = [(0, place) for place in range(bins)]
    places = np.empty(len(sizes), np.int64)
    for item in np.argsort(-sizes, kind="stable").tolist():
        load, places[item] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[item]), loads[0][1]))
    return [np.flatnonzero(places == place) for place in range(bins)]


def on_device(batch: MicroBatch, device: "torch.device") -> "dict[str, torch.Tensor]":
    import torch

    tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
    if device.type == "cpu":
        return tensors
    return {name: x.pin_memory().to(device, non_blocking=True) for name, x in tensors.items()}


@dataclass(frozen=True)
class RowBatches:
    """Packed rows, with loss on every token but each row's first."""

    rows: Mixture

    def __len__(self) -> int:
        return len(self.rows)

    def update(self, indices: Ints, share: Sharding) -> Update:
        rows = [self.rows[index] for index in indices.tolist()]
        mine, count = rows[share.rank :: share.ranks], share.passes(len(rows))
        tokens = sum(map(len, rows))
        passes = (self._batch(mine[n::count], share.micro_batch) for n in range(count))
        return Update(passes, tokens - len(rows), tokens)

    def _batch(self, rows: list[Ints], height: int) -> MicroBatch:
        # Always the same shape, so that one compiled graph serves the whole run.
        ids = np.zeros((height, self.rows.length), np.int64)
        predicts = np.zeros(ids.shape, bool)
        for number, row in enumerate(rows):
            ids[number, : len(row)], predicts[number, : len(row) - 1] = row, True
        picks = np.flatnonzero(predicts)
        return {"ids": ids, "picks": picks, "targets": ids.ravel()[picks + 1]}


@dataclass(frozen=True)
class ExampleBatches:
    """Prompted examples, with loss on the target and its end token only."""

    examples: Examples
    mean_length: float
    row_length: int | None
    """The length to pack rows to; None for a model that needs a padded row for each example."""
    multiple: int = 1
    """Rows are lengthened to a multiple of this, which GPU kernels want."""

    def __len__(self) -> int:
        return len(self.examples)

    def update(self, indices: Ints, share: Sharding) -> Update:
        indices = indices % len(self)
        lengths = self.examples.lengths[indices]
        tokens = int(lengths.sum())
        held = tokens if self.row_length else int(lengths.max()) * len(indices)
        passes = share.passes(max(len(indices), held / (TOKEN_SLACK * self.mean_length)))
        mine = self._balance(indices, passes * share.ranks)[share.rank :: share.ranks]
        targets = tokens - int(self.examples.prompt_lengths[indices].sum())
        return Update(map(self._batch, mine), targets, tokens)

    def _balance(self, indices: Ints, bins: int) -> list[Ints]:
        return [indices[part] for part in balanced(self.examples.lengths[indices], bins)]

    def _rows(self, indices: Ints) -> list[Ints]:
        if not self.row_length or not len(indices):
            return np.array_split(indices, max(1, len(indices)))
        lengths = self.examples.lengths[indices]
        count = int(lengths.sum()) // max(self.row_length, int(lengths.max()))
        # torch.compile makes a special case, and so a second graph, of a single row.
        return self._balance(indices, min(len(indices), max(2, count)))

    def _batch(self, indices: Ints) -> MicroBatch:
        rows = self._rows(indices)
        longest = max(2, *(int(self.examples.lengths[row].sum()) for row in rows))
        width = math.ceil(longest / self.multiple) * self.multiple
        ids = np.zeros(len(rows) * width, np.int64)
        positions = np.zeros_like(ids)
        predicts = np.zeros(len(ids), bool)
        for start, index in self._places(rows, width):
            example = self.examples[index]
            end = start + len(example)
            ids[start:end], positions[start:end] = example, np.arange(len(example))
            predicts[start + self.examples.prompt_lengths[index] - 1 : end - 1] = True
            positions[end : end + -end % width] = np.arange(-end % width) % _PADDING_SPAN
        picks = np.flatnonzero(predicts)
        batch: MicroBatch = {
            "ids": ids.reshape(-1, width),
            "picks": picks,
            "targets": ids[picks + 1],
        }
        bounds = np.append(np.flatnonzero(positions == 0), len(ids))
        packing = {"positions": positions.reshape(-1, width), "bounds": bounds}
        return batch | packing if self.row_length else batch

    def _places(self, rows: list[Ints], width: int) -> Iterator[tuple[int, int]]:
        for number, row in enumerate(rows):
            start = number * width
            for index in row.tolist():
                yield start, index
                start += int(self.examples.lengths[index])
