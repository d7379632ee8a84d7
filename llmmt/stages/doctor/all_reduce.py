"""Checks and times an all-reduce between ranks that the `deepspeed` launcher starts."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from llmmt.runtime.devices import default_device
from llmmt.runtime.distributed import process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import deepspeed_launcher
from llmmt.stages.doctor.findings import Finding
from llmmt.train.faults import explained_faults
from llmmt.train.planning.bandwidth import store_all_reduce

_BYTES = {"cuda": 2**28, "cpu": 2**25}
_REPEATS = 5
_PEER_TO_PEER = (
    "Set NCCL_P2P_DISABLE=1 and check again. If that mends it, turn off the IOMMU or PCIe ACS, "
    "or keep the variable set for every job."
)


def check_all_reduce(work: Path) -> Finding:
    on_gpu = default_device().type == "cuda"
    ranks, result = torch.cuda.device_count() if on_gpu else 2, work / "result.json"
    # As a module, since the `deepspeed` program need not be on PATH.
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner"]
    words = [*launcher, *shlex.split(deepspeed_launcher(ranks))[1:], __name__, str(result)]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout, flush=True)
    if not result.exists():
        errors = re.findall(r"\w+(?:Error|Exception): .*", done.stdout) or [""]
        return Finding(
            status="fault",
            detail=f"`deepspeed` could not run its ranks. {errors[-1]}",
            remedy="Run `ds_report`. On a GPU, DeepSpeed needs the CUDA toolkit: set CUDA_HOME.",
        )
    found = json.loads(result.read_bytes())
    if "error" in found:
        return Finding(status="fault", detail=found["error"])
    between = f"{ranks} GPUs" if on_gpu else f"{ranks} ranks on the CPU"
    if not found["is_right"]:
        detail = "A sum over the ranks came out wrong."
        return Finding(status="fault", detail=detail, remedy=_PEER_TO_PEER)
    if ranks == 1:
        return Finding(status="ok", detail="DeepSpeed and NCCL start. One GPU has no link to time.")
    rate = store_all_reduce(default_device().type, ranks, found["bytes"], found["seconds"])
    detail = f"{rate / 1e9:.3g} GB/s between {between}. Plans for them will use this rate."
    return Finding(status="ok", detail=detail, figures={"bytes_a_second": rate})


def _time_all_reduce() -> dict[str, float]:
    group, device = process_group(), default_device()
    pattern = (torch.arange(_BYTES[device.type] // 4, device=device) % 1009).float()
    expected, seconds, is_right = pattern * sum(range(1, group.size + 1)), [], True
    for _ in range(_REPEATS):
        values = pattern * (group.rank + 1)
        group.gather(values[-1].item())  # every device is idle, and the ranks start together
        started = time.perf_counter()
        dist.all_reduce(values)
        values[-1].item()
        seconds.append(time.perf_counter() - started)
        is_right &= torch.equal(values, expected)
    median = max(group.gather(sorted(seconds)[_REPEATS // 2]))
    return {"is_right": all(group.gather(is_right)), "bytes": pattern.nbytes, "seconds": median}


def _run_as_rank(result: Path) -> None:
    try:
        with explained_faults():
            found = _time_all_reduce()
    except LlmmtError as error:
        result.write_text(json.dumps({"error": str(error)}))
        sys.exit(1)
    if process_group().is_main:
        result.write_text(json.dumps(found))


if __name__ == "__main__":
    _run_as_rank(Path(sys.argv[-1]))
