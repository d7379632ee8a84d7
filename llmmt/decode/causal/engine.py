"""The engine for causal models, for which `families.covers` must hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from llmmt.decode.attention.kv_cache import CacheShape
from llmmt.decode.causal.attention import ATTENTION
from llmmt.decode.causal.probe import PROBE, probe_attention, waits_for_device
from llmmt.decode.causal.steps import CausalSteps
from llmmt.decode.engine.base import Engine, likely_tokens
from llmmt.decode.engine.graphs import Recorder
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search
from llmmt.models.fast import blocks_of

# Tokens x blocks x width. Compiling takes about 15 s, and is expected to save about 100 bytes of
# memory traffic for each of these. At 3 TB/s that pays after 5 million tokens of a 4B model.
_WORK_WORTH_COMPILING = 5e11


def shared_opening(requests: Sequence[Request]) -> list[int]:
    """What all prompts begin with. Each keeps its last token, whose logits start the output."""
    columns = zip(*(request.prompt[:-1] for request in requests), strict=False)
    opening = [ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns)]
    return opening if len(requests) > 1 else []


@dataclass
class CausalEngine(Engine):
    MOST_ROWS = {"cpu": 128, "cuda": 1024}

    compiled: bool = False
    may_compile: Callable[[], bool] | None = None
    """Asked once, when the calls so far have had enough work for compiled blocks to pay."""

    def __post_init__(self) -> None:
        """Raises `UnsupportedAttention` if the engine would not compute what the model does."""
        with super().running(), self._attending_with(PROBE):
            self._shape = probe_attention(self.model)
            self._waits = self.cuda_graphs and waits_for_device(self.model)
        self._work = 0

    @property
    def shape(self) -> CacheShape:
        return self._shape

    def steps(self, prefix: list[int], *arguments: Any) -> CausalSteps:
        return CausalSteps(self.model, prefix, *arguments)

    def plain_logits(self, prompt: list[int], output: list[int]) -> Tensor:
        ids = torch.tensor([prompt + output[:-1]], device=self.model.device)
        return self.model(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 :]

    def shared_opening(self, requests: Sequence[Request]) -> list[int]:
        return shared_opening(requests)

    def recorder(self) -> Recorder | None:
        return None if self._waits else super().recorder()

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        size = self.shape.layers * self.model.config.hidden_size
        self._work += size * likely_tokens(requests, search)
        if self.may_compile and self._work >= _WORK_WORTH_COMPILING:
            self.compiled, self.may_compile = self.may_compile(), None
        return super().decode(requests, search, stops, tick)

    @contextmanager
    def running(self) -> Iterator[None]:
        blocks = self._compiled_blocks() if self.compiled else nullcontext()
        with super().running(), self._attending_with(ATTENTION), blocks:
            yield

    @contextmanager
    def _attending_with(self, attention: str) -> Iterator[None]:
        earlier = self.model.config._attn_implementation
        self.model.set_attn_implementation(attention)
        try:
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
