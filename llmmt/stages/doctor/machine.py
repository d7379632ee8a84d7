"""Checks of the driver, the compilers, host memory and the disk."""

import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryFile

import psutil
import torch

from llmmt.runtime.compilers import compile_problem, deepspeed_build_problem
from llmmt.runtime.devices import available_host_memory, default_device
from llmmt.stages.doctor.findings import Finding

GIB = 2**30
_BUSY_SHARE = 0.1
_HOST_MEMORY_A_GPU, _HOST_MEMORY_ON_CPU = 16 * GIB, 2 * GIB
_BLOCK, _MOST_WRITTEN, _MOST_SECONDS = 2**26, GIB, 4
_SLOW_DISK = 100e6
_CHECKPOINT_OF_4B = 12 * 4e9


def check_driver(_: Path) -> Finding:
    """Whether torch can use each card, and gets a matrix product right on it."""
    if default_device().type == "cpu":
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if not hidden and not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
            return Finding(
                status="warning",
                detail=f"NVIDIA's driver is installed, but torch {torch.__version__} has no CUDA.",
                remedy="Install torch for the CUDA version that nvidia-smi shows (pytorch.org).",
            )
        cpu = f"the CPU, on {torch.get_num_threads()} of {os.cpu_count()} threads"
        return Finding(
            status="ok", detail=f"No GPU is visible. torch {torch.__version__} uses {cpu}."
        )

    # Small whole numbers, whose products are exact in any precision and order.
    matrix = torch.randint(-4, 5, (512, 512), generator=torch.Generator().manual_seed(0)).float()
    cards, busy = [], []
    for index in range(torch.cuda.device_count()):
        free, total = torch.cuda.mem_get_info(index)
        cards.append(f"{torch.cuda.get_device_name(index)} ({total / GIB:.0f} GiB)")
        busy += [f"GPU {index} has {free / GIB:.0f} GiB free"] * (free < (1 - _BUSY_SHARE) * total)
        there = matrix.cuda(index)
        if not torch.equal((there @ there).cpu(), matrix @ matrix):
            return Finding(
                status="fault",
                detail=f"GPU {index}, {cards[-1]}, multiplies matrices wrongly.",
                remedy="Look for ECC errors in nvidia-smi -q, and leave it out of "
                "CUDA_VISIBLE_DEVICES.",
            )
    kinds = ", ".join(f"{cards.count(card)} x {card}" for card in dict.fromkeys(cards))
    detail = f"{kinds}, with torch {torch.__version__} and CUDA {torch.version.cuda}."
    if busy:
        remedy = "End the other jobs that nvidia-smi lists, or set CUDA_VISIBLE_DEVICES."
        return Finding(status="warning", detail=f"{detail} Only {', '.join(busy)}.", remedy=remedy)
    return Finding(status="ok", detail=detail)


def check_compiler(_: Path) -> Finding:
    on_gpu = torch.cuda.is_available()
    if problem := compile_problem("cuda" if on_gpu else "cpu"):
        # Only a GPU compiles by default.
        return Finding(status="fault" if on_gpu else "warning", detail=problem)
    if problem := deepspeed_build_problem():
        return Finding(status="warning", detail=f"{problem} Offloading needs it.")
    return Finding(status="ok", detail="torch.compile and DeepSpeed have what they build with.")


def check_memory(_: Path) -> Finding:
    available, total = available_host_memory(), psutil.virtual_memory().total
    wanted = _HOST_MEMORY_A_GPU * torch.cuda.device_count() or _HOST_MEMORY_ON_CPU
    detail = f"{available / GIB:.1f} of the host's {total / GIB:.1f} GiB are available to a job."
    figures = {"available": available, "total": total}
    if available < wanted:
        remedy = (
            f"Free or ask for {wanted // GIB} GiB or more (--mem in Slurm, --memory in Docker). "
            "`llmmt plan` says what a given job needs."
        )
        return Finding(status="warning", detail=detail, remedy=remedy, figures=figures)
    return Finding(status="ok", detail=detail, figures=figures)


def check_disk(folder: Path) -> Finding:
    """Random bytes, synced block by block, so that neither compression nor the page cache helps."""
    block, written, free = os.urandom(_BLOCK), 0, shutil.disk_usage(folder).free
    try:
        with TemporaryFile(dir=folder) as file:
            started = time.perf_counter()
            while not written or (
                written < min(_MOST_WRITTEN, free / 2)
                and time.perf_counter() - started < _MOST_SECONDS
            ):
                written += file.write(block)
                os.fsync(file.fileno())
            rate = written / (time.perf_counter() - started)
    except OSError as error:
        return Finding(
            status="fault",
            detail=f"{folder.absolute()} cannot be written: {error.strerror}.",
            remedy="Free some space, or name a folder of your own: llmmt doctor FOLDER.",
        )
    detail = (
        f"{folder.absolute()} writes {rate / 1e6:,.0f} MB/s and has {free / GIB:,.0f} GiB free. "
        f"A 4B model's checkpoint ({_CHECKPOINT_OF_4B / GIB:.0f} GiB) would take "
        f"{_CHECKPOINT_OF_4B / rate:,.0f} s."
    )
    figures = {"bytes_a_second": rate, "free": free}
    if rate < _SLOW_DISK:
        remedy = "Put --out on a faster disk, or raise --save-minutes."
        return Finding(status="warning", detail=detail, remedy=remedy, figures=figures)
    return Finding(status="ok", detail=detail, figures=figures)
