"""Replaying decode steps as CUDA graphs, which spares the host a thousand launches a step."""

from collections.abc import Callable
from functools import cache

import torch

Step = Callable[[], None]
Recorder = Callable[[Step], Step]
"""Captures a step, and returns a function that replays it on the same buffers. It may run it."""


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all calls, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


class CudaGraphs:
    """A `Recorder`. Its graphs share one memory pool."""

    def __init__(self, device: torch.device) -> None:
        self.stream = _recording_stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.latest: torch.cuda.CUDAGraph | None = None  # a pool dies with its last graph

    def __call__(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if self.latest is None:
                step()  # cuBLAS sets up each stream on first use, which cannot be recorded
                torch.cuda.empty_cache()  # nor can memory be freed for the pool
            # Not `torch.cuda.graph`, which would empty the allocator's cache for every shape.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                step()
            finally:  # or the stream would go on capturing, and nothing else could run
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        self.latest = graph
        return graph.replay
