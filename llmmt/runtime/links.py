"""Naming the cause and the remedy when ranks cannot reach each other."""

import atexit
import os
import re
from typing import TYPE_CHECKING

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.time_limit import within

if TYPE_CHECKING:
    import torch

_FIRST_EXCHANGE_SECONDS = 60

PEER_IS_GONE = "Connection closed by peer|Connection reset by peer|Broken pipe|ncclRemoteError"
_P2P_REMEDY = (
    "Run with NCCL_P2P_DISABLE=1, or turn off ACS and the IOMMU, which block peer-to-peer copies "
    "over PCIe."
)
# The first pattern that matches the error's text gives the explanation.
_CAUSES = {
    "Duplicate GPU detected": "Two ranks were given the same GPU. Start no more ranks on a node "
    "than it has GPUs, and check CUDA_VISIBLE_DEVICES.",
    "/dev/shm|shared memory segment": "NCCL could not get shared memory. Enlarge /dev/shm (docker "
    "run --shm-size 1g), or set NCCL_SHM_DISABLE=1.",
    "driver version is insufficient": "The NVIDIA driver is too old for this NCCL. Update it, or "
    "install the torch wheel for the CUDA version that nvidia-smi shows.",
    "out of memory": "NCCL found no free memory on a GPU. Check that no other job is using it.",
    "peer access|peer mapping|P2P": f"The GPUs cannot copy to each other directly. {_P2P_REMEDY}",
    r"ibv_|NET/IB": "InfiniBand failed. Lift the limit on locked memory (ulimit -l unlimited), or "
    "set NCCL_IB_DISABLE=1 to use Ethernet.",
    "EADDRINUSE|address already in use": "Another job is using this job's port. Choose another "
    "with the launcher's --master_port, or with MASTER_PORT.",
    "Connection refused|No route to host|unreachable|no socket interface|Unable to find address"
    "|socketStartConnect|socketPollConnect|client socket": "The nodes cannot connect. Check "
    "MASTER_ADDR and the firewall, and name the network that they share in NCCL_SOCKET_IFNAME and "
    "GLOO_SOCKET_IFNAME.",
    PEER_IS_GONE: "Another rank has ended. Its own message names the cause; if it left none, it "
    "was killed, often for lack of host memory (see dmesg).",
    "timed out|timeout": "A rank did not answer in time. Check that every node started, and that "
    "no GPU has failed (nvidia-smi; Xid errors in dmesg).",
}
_UNKNOWN = "The ranks could not exchange data. Run with NCCL_DEBUG=INFO for NCCL's own account."


def link_error(error: RuntimeError) -> LlmmtError:
    """An error from NCCL, gloo or torch's rendezvous, explained."""
    said = " ".join(str(error).split())
    causes = (cause for signs, cause in _CAUSES.items() if re.search(signs, said, re.IGNORECASE))
    detail = said.rpartition("Last error:")[2].strip() or said  # NCCL's own line comes last
    return LlmmtError(
        f"{next(causes, _UNKNOWN)} What was saved is intact: run the same command to go on. "
        f"({detail[:300]})"
    )


def check_gpus_connect(device: "torch.device") -> None:
    """Try one all-reduce. Where peer-to-peer copies are blocked, NCCL hangs with no message."""
    import torch

    def all_reduce() -> None:
        torch.cuda.set_device(device)  # each thread has its own
        torch.distributed.all_reduce(torch.ones(2**20, device=device))
        torch.cuda.synchronize(device)

    try:
        within(_FIRST_EXCHANGE_SECONDS, all_reduce)
    except RuntimeError as error:
        raise link_error(error) from None
    except TimeoutError:
        atexit.register(os._exit, 1)  # an orderly exit would wait for the stuck kernel
        remedy = "" if os.environ.get("NCCL_P2P_DISABLE") == "1" else f"{_P2P_REMEDY} "
        raise LlmmtError(
            f"The GPUs did not finish a first small all-reduce in {_FIRST_EXCHANGE_SECONDS} s. "
            f"{remedy}With several nodes, name their shared network in NCCL_SOCKET_IFNAME. "
            "NCCL_DEBUG=INFO shows the path that NCCL tried."
        ) from None
