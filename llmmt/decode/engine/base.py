"""What the engines share: sizing the batch and the KV cache, and running a call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import nlargest
from statistics import fmean
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from llmmt.decode.attention.gathered import gathering_kernel
from llmmt.decode.attention.kv_cache import CacheShape, Kernel, KVCache
from llmmt.decode.attention.sparse import cpu_kernel
from llmmt.decode.engine.graphs import CudaGraphs, Recorder
from llmmt.decode.engine.scheduler import LIKELY_SHARE, Scheduler, pages_for
from llmmt.decode.engine.steps import Steps
from llmmt.decode.memory import free_memory, sole_use
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search
from llmmt.decode.strategies import Strategy, new_strategy
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.onednn import fast_linear_layers, transpose_weights_for
from llmmt.models.size import LOGIT_BYTES
from llmmt.runtime.errors import LlmmtError


def likely_tokens(requests: Sequence[Request], search: Search) -> int:
    return sum(pages_for(request, search, 0, LIKELY_SHARE) for request in requests)


@dataclass
class Engine(ABC):
    """A `Decoder` over an unchanged Hugging Face model."""

    MOST_ROWS: ClassVar[dict[str, int]]
    """By device type. Beyond these, matrix products get no faster."""

    model: Any
    max_rows: int | None = None
    triton: bool = False
    """Whether attention runs on the Triton kernel, and not in plain torch."""
    cuda_graphs: bool = False
    in_training: bool = False
    """Then its weights must stay where they are."""
    new_strategy: Callable[..., Strategy] = new_strategy

    @property
    @abstractmethod
    def shape(self) -> CacheShape:
        """Of the model's KV cache."""

    @abstractmethod
    def steps(self, prefix: list[int], *arguments: Any) -> Steps:
        """The model's forward passes. `arguments` are those of `Steps`."""

    @abstractmethod
    def plain_logits(self, prompt: list[int], output: list[int]) -> Tensor:
        """The logits of each token of `output`, from the model's own forward pass."""

    def shared_opening(self, requests: Sequence[Request]) -> list[int]:
        """The tokens whose pages all prompts can share."""
        return []

    def unconstrained(self) -> Self:
        """The engine with no token banned or forced."""
        return self

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        if not requests:
            return []
        if not self.in_training:
            transpose_weights_for(self.model, likely_tokens(requests, search))
        with sole_use(self.model.device), self.running(), fast_linear_layers(self.model):
            return Scheduler(self._steps_for(requests, search, stops), requests, tick).run()

    @contextmanager
    def running(self) -> Iterator[None]:
        device = self.model.device
        # Not inference mode, whose tensors would break a model that goes on training.
        with (
            torch.no_grad(),
            sdpa_kernel(ANY_SHAPE_KERNELS),
            torch.cuda.device(device.index if device.type == "cuda" else -1),
        ):
            yield

    def kernel(self) -> Kernel:
        if not self.triton:
            return cpu_kernel if self.model.device.type == "cpu" else gathering_kernel
        from llmmt.decode.attention.triton_kernel import triton_kernel

        return triton_kernel

    def recorder(self) -> Recorder | None:
        # A graph would outlive the casts that autocast caches.
        possible = self.cuda_graphs and not torch.is_autocast_enabled("cuda")
        return CudaGraphs(self.model.device) if possible else None

    def _steps_for(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int]
    ) -> Steps:
        device, prefix = self.model.device, self.shared_opening(requests)
        autocast = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if autocast else self.model.dtype
        shape = self.shape._replace(dtype=dtype)
        sentences, pages = self._sizes(requests, search, len(prefix), shape)
        limit = max(request.limit for request in requests)
        strategy = self.new_strategy(search, stops, 1 + sentences * search.slots, limit, device)
        entries = max(len(request.prompt) + search.rows * request.limit for request in requests)
        cache = KVCache(shape, len(prefix) + pages, device)
        return self.steps(prefix, cache, strategy, entries, self.kernel(), self.recorder())

    def _sizes(
        self, requests: Sequence[Request], search: Search, shared: int, shape: CacheShape
    ) -> tuple[int, int]:
        """How many sentences may run at once, and the pages that they get."""
        device = self.model.device
        memory = free_memory(device) - shared * shape.token_bytes
        logits = LOGIT_BYTES * self.model.get_output_embeddings().weight.shape[0] * search.width
        most = [pages_for(request, search, shared) for request in requests]
        likely = fmean(pages_for(request, search, shared, LIKELY_SHARE) for request in requests)
        beside_longest = (memory - max(most) * shape.token_bytes) // logits
        if beside_longest < 1:
            raise LlmmtError(
                f"Free memory cannot hold one sentence's {max(most):,} tokens. Free some memory, "
                "split long lines, or lower the beam or the number of samples."
            )
        rows = self.max_rows or self.MOST_ROWS[device.type]
        fitting = min(beside_longest, int(memory / (logits + likely * shape.token_bytes)))
        sentences = max(1, min(len(requests), rows // search.width, fitting))
        pages = (memory - sentences * logits) // shape.token_bytes
        return sentences, min(pages, sum(nlargest(sentences, most)))
