"""Recognising the faults of a GPU that any command can meet, without importing torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from llmmt.runtime.errors import LlmmtError

# torch, cuBLAS, NCCL and the compiler's autotuning each report it in a way of their own.
_OUT_OF_MEMORY = "CUDA out of memory|CUDA error: out of memory|'out of memory'|STATUS_ALLOC_FAILED"


def is_out_of_memory(error: RuntimeError) -> bool:
    return bool(re.search(_OUT_OF_MEMORY, str(error)))


@contextmanager
def reporting_gpu_faults() -> Iterator[None]:
    """Turn a full GPU, or one that this torch cannot use, into a message."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise LlmmtError(
                "The GPU ran out of memory. Check that no other job is using it (nvidia-smi). If "
                "the model itself is too large, use --precision bf16, a smaller model, or for "
                "training --method qlora. If translating or scoring had begun, lower --batch-size."
            ) from None
        if "no kernel image is available" in str(error):
            raise LlmmtError(
                "The installed torch has no kernels for this GPU. Install a wheel for another CUDA "
                "version (see pytorch.org): new cards need a new one, and old cards an old one."
            ) from None
        raise
