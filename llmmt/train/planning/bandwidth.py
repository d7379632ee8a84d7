"""The all-reduce bandwidth that `llmmt doctor` measured on this host, kept for the planner."""

import socket
from pathlib import Path

from llmmt.runtime.files import cache_folder, replace_file


def store_all_reduce(device_type: str, ranks: int, size: int, seconds: float) -> float:
    """Record that `ranks` local ranks all-reduced `size` bytes in `seconds`.

    Returns the bus bandwidth in bytes a second, as nccl-tests defines it.
    """
    bandwidth = 2 * (ranks - 1) / ranks * size / seconds
    replace_file(_record(device_type, ranks), repr(bandwidth).encode())
    return bandwidth


def measured_bandwidth(device_type: str, ranks: int) -> float | None:
    try:
        bandwidth = float(_record(device_type, ranks).read_text())
    except (OSError, ValueError):
        return None
    return bandwidth if bandwidth > 0 else None


def _record(device_type: str, ranks: int) -> Path:
    # The nodes of a cluster often share a home folder, and with it the cache.
    return cache_folder("all-reduce") / f"{socket.gethostname()}-{device_type}-{ranks}"
