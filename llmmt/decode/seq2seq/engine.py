"""Batched greedy, beam and sampling search with an encoder-decoder."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from llmmt.decode.memory import LOGIT_BYTES, free_memory, returning_memory
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.decode.seq2seq.blocks import decoder_parts
from llmmt.decode.seq2seq.steps import Seq2SeqSteps
from llmmt.decode.strategies import new_strategy
from llmmt.decode.transfers import PASSES_AHEAD, Download, upload
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.onednn import fast_linear_layers, transpose_weights_for
from llmmt.runtime.iteration import batched

_MOST_ROWS = {"cpu": 512, "cuda": 8192}
# Beyond these rows, a batch takes no source that would be more than a third padding.
_ENOUGH_ROWS = {"cpu": 96, "cuda": 2048}


@dataclass
class Seq2SeqEngine:
    """A `Decoder`. Sentences of like length start together, and each leaves when it is done."""

    model: Any
    defaults: GenerationDefaults
    max_rows: int | None = None

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        outputs: dict[int, list[Hypothesis]] = {}
        waiting = sorted(range(len(requests)), key=lambda index: -len(requests[index].prompt))
        transpose_weights_for(self.model, search.width * sum(len(r.prompt) for r in requests))
        device = self.model.device
        memory = free_memory(device) * 2 // 3  # the encoder's activations take more than a step's
        with (
            returning_memory(device),
            sdpa_kernel(ANY_SHAPE_KERNELS),
            fast_linear_layers(self.model),
        ):
            while waiting:
                longest = requests[waiting[0]]
                fitting = waiting[: self._sentences_like(longest, search, memory)]
                alike = sum(3 * len(requests[i].prompt) > 2 * len(longest.prompt) for i in fitting)
                count = min(len(fitting), max(alike, _ENOUGH_ROWS[device.type] // search.width, 1))
                indices, waiting = waiting[:count], waiting[count:]
                found = self._search([requests[index] for index in indices], search, stops, tick)
                outputs.update(zip(indices, found, strict=True))
        return [outputs[index] for index in range(len(requests))]

    def _sentences_like(self, longest: Request, search: Search, memory: int) -> int:
        tokens = search.width * longest.limit + 2 * len(longest.prompt)
        blocks = decoder_parts(self.model).blocks
        width = cast(Any, blocks[0].self_attention.key).out_features
        cache = 2 * len(blocks) * width * self.model.dtype.itemsize * tokens
        logits = LOGIT_BYTES * self.model.config.vocab_size * search.width
        rows = self.max_rows or _MOST_ROWS[self.model.device.type]
        return max(1, min(rows // search.width, memory // (cache + logits)))

    @torch.inference_mode()
    def _search(
        self, batch: list[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        device, forced, start = self.model.device, self.defaults.forced, self.defaults.start_id
        limit = max(request.limit for request in batch)
        sources = [request.prompt[forced + (start is None) :] for request in batch]
        steps = Seq2SeqSteps(self.model, sources, search.width, limit)
        strategy = new_strategy(search, stops, len(batch) * search.slots, limit, device)
        every_slot = torch.arange(len(strategy.done), device=device)
        strategy.start(every_slot, batch)
        banned = upload(self.defaults.banned, device)
        openings = upload([request.prompt[0] for request in batch], device)[:, None]
        tokens = (openings if start is None else torch.full_like(openings, start)).expand(
            -1, search.width
        )

        running, slots = np.arange(len(batch)), every_slot
        reports: deque[Download] = deque()
        for step in range(limit):
            log_probs = self._log_probs(steps.logits(tokens), banned)
            if step < forced:
                wanted = openings[slots // search.slots].repeat_interleave(search.rows, dim=0)
                log_probs.fill_(-math.inf).scatter_(1, wanted, 0)
            strategy.advance(slots, log_probs.unflatten(0, (-1, search.rows)))
            reports.append(Download(strategy.done.view(len(batch), -1).all(dim=1)))
            if len(reports) > PASSES_AHEAD[device.type]:
                is_done = reports.popleft().wait()[0][running]
                if is_done.all():
                    break
                if is_done.any():
                    running = _without_finished(running, is_done, steps)
                    own = running[:, None] * search.slots + np.arange(search.slots)
                    slots = upload(own.flatten(), device)
                    tick(int(is_done.sum()))
            steps.follow(len(running), strategy.parents[slots] if search.rows > 1 else None)
            tokens = strategy.newest[slots].view(len(running), -1)
        tick(len(running))
        by_slot = strategy.outputs(every_slot).hypotheses()
        return [list(chain(*own)) for own in batched(by_slot, search.slots)]

    def _log_probs(self, logits: Tensor, banned: Tensor) -> Tensor:
        """As in `generate`, banned tokens keep their share unless the model says otherwise."""
        if self.defaults.renormalises:
            logits.index_fill_(-1, banned, -math.inf)
        return logits.log_softmax(-1, dtype=torch.float32).index_fill_(-1, banned, -math.inf)


def _without_finished(running: np.ndarray, is_done: np.ndarray, steps: Seq2SeqSteps) -> np.ndarray:
    """The last sentences move into the gaps, so that the others' caches stay where they are."""
    count = int((~is_done).sum())
    holes, fillers = np.flatnonzero(is_done[:count]), count + np.flatnonzero(~is_done[count:])
    if len(holes):
        steps.drop(holes, fillers)
    running[holes] = running[fillers]
    return running[:count]
