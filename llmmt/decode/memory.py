"""How much memory decoding may take, and giving it back."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

LOGIT_BYTES = 32
"""For each row and token of the vocabulary: a few fp32 copies of the logits, and as many again in
the CUDA graphs' own memory."""


def free_memory(device: torch.device) -> int:
    """The bytes for the KV cache and the logits. The rest is left for activations."""
    if device.type != "cuda":
        return psutil.virtual_memory().available // 4
    torch.cuda.empty_cache()
    return int(0.85 * torch.cuda.mem_get_info(device)[0])


@contextmanager
def returning_memory(device: torch.device) -> Iterator[None]:
    """torch would keep what a call has freed, and starve other processes and libraries."""
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.cuda.empty_cache()
