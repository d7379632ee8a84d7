"""The two forward passes of decoding: the prefill of new prompts, and the decode step."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from llmmt.decode.causal.kv_cache import KVCache, Placement

WIDTH_STEP = 32
_USES_BEFORE_RECORDING = 2

DecodeStep = Callable[[], torch.Tensor]
Recorder = Callable[[DecodeStep], DecodeStep]
"""Captures a decode step, and returns a function that replays it on the same buffers."""


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


class CudaGraphs:
    """A `Recorder`. Its graphs share a memory pool, so a result lasts only until the next step."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.latest: torch.cuda.CUDAGraph | None = None  # a pool dies with its last graph

    def __call__(self, step: DecodeStep) -> DecodeStep:
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if self.latest is None:
                step()  # cuBLAS sets up each stream on first use, which cannot be recorded
            # Not `torch.cuda.graph`, which would empty the allocator's cache for every shape.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                logits = step()
            finally:  # or the stream would go on capturing, and nothing else could run
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        self.latest = graph

        def replay() -> torch.Tensor:
            graph.replay()
            return logits

        return replay


class CausalSteps:
    """With a `recorder`, decode steps are padded to a few shapes, and recurring ones replayed."""

    def __init__(self, model: Any, cache: KVCache, recorder: Recorder | None) -> None:
        self.model, self.cache, self.recorder = model, cache, recorder
        self._prefix: list[torch.Tensor] = []
        self._prefix_length = 0
        self._forget_steps()

    def _forget_steps(self) -> None:
        self._inputs = torch.zeros(2, self.cache.slots, dtype=torch.long, device=self.cache.device)
        self._uses: Counter[tuple[int, int]] = Counter()
        self._recorded: dict[tuple[int, int], DecodeStep] = {}
        self._logits: torch.Tensor | None = None

    def widen(self, slots: int, length: int) -> None:
        self.cache.widen(slots, length)
        self._forget_steps()
        torch.cuda.empty_cache()  # the old layers, which could not be freed during a recording

    def prefill_prefix(self, prefix: list[int]) -> None:
        """Prefill the prefix that all prompts share, once, and keep its keys and values."""
        self.prefill(0, [prefix])
        self._prefix = [layer[:, :1, :, : len(prefix)].clone() for layer in self.cache.layers]
        self._prefix_length = len(prefix)

    def prefill(self, first_slot: int, prompts: Sequence[list[int]]) -> torch.Tensor:
        """Prefill prompts into consecutive slots. Returns the logits after each."""
        start, device = self._prefix_length, self.cache.device
        slots = slice(first_slot, first_slot + len(prompts))
        longest = max(map(len, prompts))
        width = round_up(longest, WIDTH_STEP // 2)
        self.cache.zero_up_to(width)
        for layer, prefix in zip(self.cache.layers, self._prefix, strict=False):
            layer[:, slots, :, :start] = prefix

        tokens = torch.tensor([id_ for prompt in prompts for id_ in prompt[start:]], device=device)
        counts = torch.tensor([len(prompt) - start for prompt in prompts])
        is_token = torch.arange(longest - start) < counts[:, None]
        rows, columns = is_token.nonzero().T.to(device)
        group = self.cache.shape.queries_per_head
        mask = self._mask(torch.arange(start, longest, device=device).repeat(group), width)
        placement = Placement(self.cache, slots, rows, start + columns, mask[None, None], columns)
        return self._forward(tokens, placement, (counts.cumsum(0) - 1).to(device))

    def decode_step(self, tokens: list[int], positions: list[int]) -> torch.Tensor:
        """Add one token to each of the first slots. Returns the logits after each."""
        rows, width = len(tokens), max(positions) + 1
        self.cache.zero_up_to(round_up(width, WIDTH_STEP))
        if self.recorder:
            # Spare rows write to the start of unused slots, which a new prompt overwrites.
            rows = min(round_up(rows, 16 if rows <= 64 else 64), self.cache.slots)
            width = round_up(width, WIDTH_STEP)
        spare = [0] * (rows - len(tokens))
        self._inputs[:, :rows] = torch.tensor([tokens + spare, positions + spare])
        if not self.recorder:
            return self._step(rows, width)

        shape = (rows, width)
        step: DecodeStep = partial(self._step_in_place, *shape)
        if self._uses[shape] == _USES_BEFORE_RECORDING:
            self._recorded[shape] = self.recorder(step)
        self._uses[shape] += 1
        return self._recorded.get(shape, step)()[: len(tokens)]

    def _step(self, rows: int, width: int) -> torch.Tensor:
        tokens, positions = self._inputs[:, :rows]
        each = torch.arange(rows, device=tokens.device)
        mask = self._mask(positions, width)[:, None, None]
        return self._forward(tokens, Placement(self.cache, slice(rows), each, positions, mask), 0)

    def _step_in_place(self, rows: int, width: int) -> torch.Tensor:
        """A step that writes to one shared buffer, or each graph would hold logits of its own."""
        logits = self._step(rows, width)
        if self._logits is None:
            self._logits = logits.new_empty(self.cache.slots, logits.shape[-1])
        return self._logits[:rows].copy_(logits)

    def _mask(self, positions: torch.Tensor, width: int) -> torch.Tensor:
        later = torch.arange(width, device=positions.device) > positions[:, None]
        return torch.zeros_like(later, dtype=self.cache.shape.dtype).masked_fill_(later, -torch.inf)

    def _forward(
        self, tokens: torch.Tensor, placement: Placement, wanted: torch.Tensor | int
    ) -> torch.Tensor:
        return self.model(
            input_ids=tokens[None],
            position_ids=placement.positions[None],
            use_cache=False,
            logits_to_keep=wanted,
            placement=placement,
        ).logits[0]
