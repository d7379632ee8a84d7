"""Which device a model runs on, in which precision, and how much memory there is."""

import os
import resource
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say
from llmmt.runtime.ranks import Ranks

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "bf16", "fp32"]

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")
_WHEELS = "Install the torch wheel for the CUDA version that nvidia-smi shows (see pytorch.org)."
_DRIVER_REMEDIES = {
    "is too old": f"The NVIDIA driver is too old for it. {_WHEELS} Or update the driver.",
    "Error 802": "The NVSwitch fabric is not running. Start the nvidia-fabricmanager service.",
    "Error 803": "The driver's library and its kernel module differ, as after an update. Reboot.",
    "Error 804": "The driver is too old for this container's CUDA. Update the driver.",
}
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def default_device() -> "torch.device":
    """This rank's GPU, or the CPU. CUDA_VISIBLE_DEVICES narrows the choice.

    A GPU that is there but cannot be used is an error: on the CPU the job would take weeks.
    """
    import torch

    if problem := driver_problem():
        raise LlmmtError(problem)
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # Slurm may show each task only its own card.
    return torch.device("cuda", Ranks.from_environment().local_rank % torch.cuda.device_count())


@cache
def driver_problem() -> str | None:
    """Why torch cannot use the visible GPUs, with the remedy; None if it can, or there are none."""
    import torch

    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not torch.backends.cuda.is_built():
        if _NVIDIA_CARDS.exists():
            say(f"This machine has a GPU, but torch {torch.__version__} has no CUDA. {_WHEELS}")
        return None
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return None
        cards = torch.cuda.device_count()  # from NVML, which works where CUDA does not
    try:
        torch.cuda.init()
    except RuntimeError as error:
        said = " ".join(str(error).split())
        known = [remedy for sign, remedy in _DRIVER_REMEDIES.items() if sign in said]
        if known or cards:
            cause = known[0] if known else f"Check that nvidia-smi works. CUDA says: {said}"
            return (
                f"torch {torch.__version__} (CUDA {torch.version.cuda}) cannot use the GPU. "
                f'{cause} To use the CPU instead, set CUDA_VISIBLE_DEVICES="".'
            )
    return None


def peak_memory(device: "torch.device") -> int:
    """The most bytes that this process has held: in tensors on a GPU, or in all on the CPU."""
    import torch

    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def available_host_memory() -> int:
    """Bytes of RAM that this host's ranks may still take, within any limit of Slurm or Docker."""
    import psutil

    room = [psutil.virtual_memory().available]
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in ("", "memory"):  # cgroups v2 and v1
            own = Path(name.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such group here, or a limit of "max"
                    room.append(_cgroup_room(_CGROUPS / controller / folder, v1=bool(controller)))
    return max(0, min(room))


def _cgroup_room(folder: Path, v1: bool) -> int:
    """The limit less what is in use. The page cache is not in use: the kernel gives it back."""
    limit = int((folder / ("memory.limit_in_bytes" if v1 else "memory.max")).read_text())
    used = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    kinds = ("total_rss", "total_shmem") if v1 else ("anon", "shmem")
    return limit - sum(int(used.get(kind, 0)) for kind in kinds)


def compute_dtype(precision: Precision, device: "torch.device") -> "torch.dtype":
    """`auto` is bf16 on a GPU that has it, and fp32 elsewhere.

    For a trained model, `models.precision` first checks that bf16 keeps its loss.
    """
    import torch

    if precision == "auto":
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float32
    return torch.bfloat16 if precision == "bf16" else torch.float32
