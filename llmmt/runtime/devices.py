"""Where a model runs, and in which precision."""

import resource
from typing import TYPE_CHECKING, Literal

from llmmt.runtime.ranks import Ranks

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "bf16", "fp32"]


def default_device() -> "torch.device":
    """This rank's GPU, or the CPU. CUDA_VISIBLE_DEVICES narrows the choice."""
    import torch

    if not torch.cuda.is_available():
        return torch.device("cpu")
    # Slurm may show each task only its own card.
    return torch.device("cuda", Ranks.from_environment().local_rank % torch.cuda.device_count())


def peak_memory(device: "torch.device") -> int:
    """The most bytes that this process has held: in tensors on a GPU, or in all on the CPU."""
    import torch

    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compute_dtype(precision: Precision, device: "torch.device") -> "torch.dtype":
    """`auto` is bf16 on a GPU that has it, and fp32 elsewhere."""
    import torch

    if precision == "auto":
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32
