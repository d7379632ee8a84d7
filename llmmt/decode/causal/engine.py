"""The decoding engine for causal models: it sizes the batch and the KV cache, and runs a call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from heapq import nlargest
from statistics import fmean
from typing import Any

import torch
from torch.nn.attention import sdpa_kernel

from llmmt.decode.causal.attention import ATTENTION, Kernel
from llmmt.decode.causal.gathered_attention import gathering_kernel
from llmmt.decode.causal.graphs import CudaGraphs, Recorder
from llmmt.decode.causal.kv_cache import CacheShape, KVCache
from llmmt.decode.causal.probe import PROBE, probe_attention, waits_for_device
from llmmt.decode.causal.scheduler import LIKELY_SHARE, Scheduler, pages_for, shared_opening
from llmmt.decode.causal.sparse_attention import cpu_kernel
from llmmt.decode.causal.steps import CausalSteps
from llmmt.decode.memory import LOGIT_BYTES, free_memory, returning_memory
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search
from llmmt.decode.strategies import Strategy, new_strategy
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.fast import blocks_of
from llmmt.models.onednn import fast_linear_layers, transpose_weights_for
from llmmt.runtime.errors import LlmmtError

MOST_ROWS = {"cpu": 128, "cuda": 1024}
"""Beyond these, matrix products get no faster."""
# Tokens x blocks x width. Compiling takes about 15 s, and is expected to save about 100 bytes of
# memory traffic for each of these. At 3 TB/s that pays after 5 million tokens of a 4B model.
_WORK_WORTH_COMPILING = 5e11


@dataclass
class CausalEngine:
    """A `Decoder` over an unchanged Hugging Face model, for which `families.covers` holds."""

    model: Any
    max_rows: int | None = None
    triton: bool = False
    """Whether attention runs on the Triton kernel, and not in plain torch."""
    cuda_graphs: bool = False
    compiled: bool = False
    may_compile: Callable[[], bool] | None = None
    """Asked once, when the calls so far have had enough work for compiled blocks to pay."""
    in_training: bool = False
    """Then its weights must stay where they are."""

    def __post_init__(self) -> None:
        """Raises `UnsupportedAttention` if the engine would not compute what the model does."""
        with self._attending_with(PROBE):
            self.shape = probe_attention(self.model)
            self._can_be_recorded = self.cuda_graphs and not waits_for_device(self.model)
        self._work = 0

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        if not requests:
            return []
        tokens = sum(pages_for(request, search, 0, LIKELY_SHARE) for request in requests)
        self._work += tokens * self.shape.layers * self.model.config.hidden_size
        if self.may_compile and self._work >= _WORK_WORTH_COMPILING:
            self.compiled, self.may_compile = self.may_compile(), None
        if not self.in_training:
            transpose_weights_for(self.model, tokens)
        with (
            returning_memory(self.model.device),
            self._attending_with(ATTENTION),
            self._compiled_blocks() if self.compiled else nullcontext(),
            fast_linear_layers(self.model),
        ):
            return Scheduler(self._steps(requests, search, stops), requests, tick).run()

    def strategy(self, search: Search, stops: frozenset[int], slots: int, limit: int) -> Strategy:
        return new_strategy(search, stops, slots, limit, self.model.device)

    def kernel(self) -> Kernel:
        if not self.triton:
            return cpu_kernel if self.model.device.type == "cpu" else gathering_kernel
        from llmmt.decode.causal.triton_attention import triton_kernel

        return triton_kernel

    def recorder(self) -> Recorder | None:
        # A graph would outlive the casts that autocast caches.
        possible = self._can_be_recorded and not torch.is_autocast_enabled("cuda")
        return CudaGraphs(self.model.device) if possible else None

    def _steps(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int]
    ) -> CausalSteps:
        device, prefix = self.model.device, shared_opening(requests)
        autocast = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if autocast else self.model.dtype
        shape = self.shape._replace(dtype=dtype)
        sentences, pages = self._sizes(requests, search, len(prefix), shape)
        limit = max(request.limit for request in requests)
        strategy = self.strategy(search, stops, 1 + sentences * search.slots, limit)
        entries = max(len(request.prompt) + search.rows * request.limit for request in requests)
        cache = KVCache(shape, len(prefix) + pages, device)
        steps = CausalSteps(self.model, cache, strategy, entries, self.kernel(), self.recorder())
        if prefix:
            steps.prefill_prefix(prefix)
        return steps

    def _sizes(
        self, requests: Sequence[Request], search: Search, shared: int, shape: CacheShape
    ) -> tuple[int, int]:
        """How many sentences may run at once, and the pages that they get."""
        device = self.model.device
        memory = free_memory(device) - shared * shape.token_bytes
        logits = LOGIT_BYTES * self.model.config.vocab_size * search.width
        most = [pages_for(request, search, shared) for request in requests]
        likely = fmean(pages_for(request, search, shared, LIKELY_SHARE) for request in requests)
        beside_longest = (memory - max(most) * shape.token_bytes) // logits
        if beside_longest < 1:
            raise LlmmtError(
                f"Free memory cannot hold one sentence's {max(most):,} tokens. Free some memory, "
                "split long lines, or lower --beam, --samples or --mbr."
            )
        rows = self.max_rows or MOST_ROWS[device.type]
        fitting = min(beside_longest, int(memory / (logits + likely * shape.token_bytes)))
        sentences = max(1, min(len(requests), rows // search.width, fitting))
        pages = (memory - sentences * logits) // shape.token_bytes
        return sentences, min(pages, sum(nlargest(sentences, most)))

    @contextmanager
    def _attending_with(self, attention: str) -> Iterator[None]:
        device, earlier = self.model.device, self.model.config._attn_implementation
        self.model.set_attn_implementation(attention)
        try:
            # Not inference mode, whose tensors would break a model that goes on training.
            with (
                torch.no_grad(),
                sdpa_kernel(ANY_SHAPE_KERNELS),
                torch.cuda.device(device.index if device.type == "cuda" else -1),
            ):
                yield
        finally:
            self.model.set_attn_implementation(earlier)

    @cached_property
    def _compiled_forward(self) -> Callable[..., Any]:
        return torch.compile(type(blocks_of(self.model)[0]).forward, dynamic=True)

    @contextmanager
    def _compiled_blocks(self) -> Iterator[None]:
        blocks = blocks_of(self.model)
        for block in blocks:
            block.forward = partial(self._compiled_forward, block)
        try:
            yield
        finally:
            for block in blocks:
                del block.forward
