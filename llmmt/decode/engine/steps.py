"""The two forward passes of decoding, each with its step of the search: prefill and decode.

Everything that they need stays on the device. The host only sends them slots and free pages.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from llmmt.decode.attention.kv_cache import SPARE_PAGE, Kernel, KVCache, Placement
from llmmt.decode.engine.graphs import Recorder, Step
from llmmt.decode.search import Request
from llmmt.decode.strategies import Strategy
from llmmt.decode.transfers import upload

SPARE_SLOT = 0
"""Pads a decode step to a recorded shape. It is never started."""
_USES_BEFORE_RECORDING = 2


class Steps(ABC):
    """With a `recorder`, decode steps are padded to a few shapes, and recurring ones replayed."""

    def __init__(
        self,
        cache: KVCache,
        strategy: Strategy,
        entries: int,
        kernel: Kernel,
        recorder: Recorder | None,
    ) -> None:
        """`entries` is the most pages that one slot can come to list."""
        self.cache, self.strategy = cache, strategy
        self.kernel, self.recorder, self.device = kernel, recorder, strategy.device
        self.prefix: list[int] = []
        """The pages of the opening that all prompts share."""
        slots, rows = strategy.newest.shape
        zeros = partial(torch.zeros, device=self.device)
        # A slot lists its prompt's pages, and then a page for each row at each step.
        self._table = zeros(slots, entries, dtype=torch.int32)
        self._ancestry = zeros(slots, rows, entries, dtype=torch.bool) if rows > 1 else None
        self._prompt_lengths = zeros(slots, dtype=torch.long)
        self._inputs = zeros(slots, 1 + rows, dtype=torch.long)
        self._uses: Counter[int] = Counter()
        self._recorded: dict[int, Step] = {}

    @abstractmethod
    def _prefill(
        self, prompts: list[list[int]], pages: list[list[int]], slots: Tensor
    ) -> tuple[Tensor, Placement]:
        """The log-probabilities after each prompt, and where its tokens were stored."""

    @abstractmethod
    def _next(self, tokens: Tensor, placement: Placement, slots: Tensor) -> Tensor:
        """The log-probabilities after each row's newest token."""

    def prefill(
        self, requests: Sequence[Request], pages: list[list[int]], slots: list[int]
    ) -> None:
        """Store each prompt in its `pages`, once, and start its `search.slots` of `slots` on it."""
        started = upload(slots, self.device)
        log_probs, placement = self._prefill([prompt for prompt, _ in requests], pages, started)
        table, lengths = map(self._for_each_slot, (placement.table, placement.lengths))
        self._table[started, : table.shape[1]] = table
        self._prompt_lengths[started] = lengths
        if self._ancestry is not None:
            entries = torch.arange(self._table.shape[1], device=self.device)
            self._ancestry[started] = entries < lengths[:, None, None]
        self.strategy.start(started, requests)
        self.strategy.advance(started, self._for_each_slot(log_probs)[:, None])

    def _for_each_slot(self, rows: Tensor) -> Tensor:
        """Repeat each sentence's row for its samples."""
        return rows[:, None].expand(-1, self.strategy.search.slots, *rows.shape[1:]).flatten(0, 1)

    def _table_of(self, pages: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Lists of pages as the padded rows of a table, and their lengths."""
        lengths = list(map(len, pages))
        table = np.full((len(pages), max(lengths)), SPARE_PAGE)
        for row, own in zip(table, pages, strict=True):
            row[: len(own)] = own
        return upload(table, self.device, np.int32), upload(lengths, self.device)

    def _place(self, pages: list[list[int]]) -> Placement:
        """For tokens that follow the prefix, each sequence's in its own `pages`."""
        shared, counts = len(self.prefix), list(map(len, pages))
        new = upload(list(chain(*pages)), self.device)
        positions = upload(shared + np.concatenate(list(map(np.arange, counts))), self.device)
        self.cache.positions[new] = positions
        starts = upload(np.cumsum([0, *counts]), self.device)
        table = self._table_of([self.prefix + own for own in pages])
        most = max(counts)
        return Placement(self.cache, new, positions, starts, most, *table, is_step=most == 1)

    def decode_step(self, slots: list[int], pages: list[int]) -> None:
        """Add a token to each row of `slots`. Their last tokens are stored in `pages`."""
        count, most, rows = len(slots), len(self._inputs) - 1, self.strategy.search.rows
        if self.recorder:
            multiple = max(1, (16 if count * rows <= 128 else 64) // rows)
            count = min(-(-count // multiple) * multiple, most)
        inputs = np.full((count, 1 + rows), SPARE_PAGE)
        inputs[:, 0] = slots + [SPARE_SLOT] * (count - len(slots))
        inputs[: len(slots), 1:] = np.reshape(pages, (-1, rows))

        if self.recorder and self._uses[count] == _USES_BEFORE_RECORDING:
            self._inputs.zero_()  # all spare, so that a trial run changes nothing
            for size in (most, count):  # the largest first, so that the others reuse its memory
                if size not in self._recorded:
                    self._recorded[size] = self.recorder(partial(self._step, size))
        self._uses[count] += 1
        self._inputs[:count] = upload(inputs, self.device)
        self._recorded.get(count, partial(self._step, count))()

    def _step(self, count: int) -> None:
        strategy, slots, pages = self.strategy, self._inputs[:count, 0], self._inputs[:count, 1:]
        log_probs = self._read(strategy.newest[slots], slots, pages, strategy.written[slots] - 1)
        strategy.advance(slots, log_probs)

    def drafted_step(self, slots: list[int], drafts: list[list[int]], pages: list[int]) -> None:
        """A decode step in which each drafted token is one more row, and takes one more page."""
        strategy, counts = self.strategy, [1 + len(draft) for draft in drafts]
        newest = strategy.newest[slots, 0].tolist()
        tokens = torch.tensor(
            [id_ for x, ids in zip(newest, drafts, strict=True) for id_ in (x, *ids)]
        )
        owners = torch.tensor(slots).repeat_interleave(torch.tensor(counts))
        ahead = torch.cat(list(map(torch.arange, counts)))
        stored = strategy.written[owners] - 1 + ahead
        log_probs = self._read(tokens[:, None], owners, torch.tensor(pages)[:, None], stored)
        for offset in range(max(counts)):
            # A row counts if the search has just written its token, in its place.
            is_next = (strategy.written[owners] - 1 == stored) & (
                strategy.newest[owners, 0] == tokens
            )
            if (is_right := is_next & (ahead == offset)).any():
                strategy.advance(owners[is_right], log_probs[is_right])

    def _read(self, tokens: Tensor, slots: Tensor, pages: Tensor, stored: Tensor) -> Tensor:
        """The log-probabilities after `tokens` (slot, row), which follow `stored` written ones."""
        (count, rows), strategy, prompt = tokens.shape, self.strategy, self._prompt_lengths[slots]
        entries = (prompt + stored * rows)[:, None] + torch.arange(rows, device=self.device)
        self._table[slots[:, None], entries] = pages.int()
        ancestry = None
        if self._ancestry is not None:  # a beam takes over its parent's path: a mask, and no pages
            paths = self._ancestry[slots[:, None], strategy.parents[slots]]
            self._ancestry[slots] = paths.scatter_(2, entries[..., None], True)
            ancestry = paths.flatten(0, 1)
        placement = Placement(
            self.cache,
            pages=pages.flatten(),
            positions=(prompt + stored)[:, None].repeat(1, rows).flatten(),
            starts=torch.arange(0, (count + 1) * rows, rows, device=self.device),
            most_tokens=rows,
            table=self._table[slots],
            lengths=(entries[:, -1] + 1).masked_fill_(strategy.done[slots], 0),
            ancestry=ancestry,
            is_step=True,
        )
        self.cache.positions[placement.pages] = placement.positions
        return self._next(tokens.flatten(), placement, slots).unflatten(0, (count, rows))
