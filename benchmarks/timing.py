"""Timing commands and updates, and printing tables."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil
from tabulate import tabulate


def timed(words: list[Any], work: Path) -> tuple[float, str]:
    """Seconds and standard output of a whole process, with nothing in llmmt's cache."""
    environment = os.environ | {"LLMMT_CACHE": mkdtemp(dir=work)}
    start = time.perf_counter()
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def run_within(seconds: float, words: Sequence[Any], **options: Any) -> int | None:
    """A command's exit status, or None if it and its descendants were killed at the limit."""
    with subprocess.Popen(list(map(str, words)), **options) as process:
        try:
            return process.wait(max(0, seconds))
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                # Not by process group: torchrun gives each rank a group of its own.
                top = psutil.Process(process.pid)
                for member in [top, *top.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def importing_from(folder: Path | None) -> dict[str, str]:
    """The environment, with `folder` first on Python's path."""
    path = filter(None, [folder, os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}


def do_without_onednn() -> None:
    """Give llmmt the fp32 matrix products that its peers have on a CPU."""
    import torch

    torch.backends.mkldnn.is_available = lambda: False


def record_update(file: Path, tokens: int, **more: Any) -> None:
    """Append a line about the update that has just ended. A run that is cut short keeps these."""
    import torch

    from llmmt.runtime.devices import default_device, peak_memory

    device = default_device()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    line = {"time": time.time(), "tokens": tokens, "peak": peak_memory(device)}
    line["sent"] = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    if os.environ.get("RANK", "0") == "0":
        with file.open("a") as opened:
            print(json.dumps(line | more), file=opened)


def show(rows: Iterable[Sequence[Any]], headers: Sequence[str], floats: str = ".2f") -> None:
    """Print a Markdown table, as docs/performance.md has them."""
    padded = [[*row, *[None] * (len(headers) - len(row))] for row in rows]
    print(tabulate(padded, headers, "github", floatfmt=floats, intfmt=","), end="\n\n", flush=True)


def note(message: str) -> None:
    """Progress, which also keeps a figure if the benchmark is stopped before its table."""
    print(message, file=sys.stderr, flush=True)
