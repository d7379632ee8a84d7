"""How much memory decoding may take, and giving it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import psutil
import torch

_TURNS: dict[torch.device, Any] = {}


def free_memory(device: torch.device) -> int:
    """The bytes for the KV cache and the logits. The rest is left for activations."""
    if device.type != "cuda":
        return psutil.virtual_memory().available // 4
    torch.cuda.empty_cache()
    return int(0.85 * torch.cuda.mem_get_info(device)[0])


@contextmanager
def sole_use(device: torch.device) -> Iterator[None]:
    """Threads take turns on a GPU, since a call fills its memory and records CUDA graphs.

    The memory is then given back. torch would keep it, and starve other processes and libraries.
    """
    if device.type != "cuda":
        yield
        return
    with _TURNS.setdefault(device, RLock()):
        try:
            yield
        finally:
            torch.cuda.empty_cache()
