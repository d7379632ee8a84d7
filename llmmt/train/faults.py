"""Turning faults of the machine into messages that name the cause and the remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from llmmt.runtime.compilers import compile_problem, deepspeed_build_problem
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.links import PEER_IS_GONE, link_error
from llmmt.train.planning.plan import Plan

# cuBLAS, NCCL and the compiler's autotuning each report it in a way of their own.
_OUT_OF_MEMORY = "CUDA out of memory|CUDA error: out of memory|'out of memory'|STATUS_ALLOC_FAILED"
_BUILD_FAILED = (
    r"C\+\+ compile error|C\+\+ compiler found|find C compiler|Error building extension"
    r"|Unable to JIT load|CalledProcessError: Command .*(gcc|clang|cc)\b"
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search(_OUT_OF_MEMORY, str(error)))
    )


def check_compilers(plan: Plan) -> None:
    """Refuse a plan that needs a compiler which this machine lacks."""
    device = default_device().type
    if plan.compile and (problem := compile_problem(device)):
        raise LlmmtError(f"{problem} Or pass --no-compile.")
    builds_ops = plan.offload or (plan.zero_config and device == "cpu")
    if builds_ops and (problem := deepspeed_build_problem()):
        raise LlmmtError(problem)


@contextmanager
def explained_faults() -> Iterator[None]:
    """Errors that are not the machine's fault are bugs, and keep their tracebacks."""
    try:
        yield
    except RuntimeError as error:
        if explained := _explain(error):
            raise explained from None
        raise


def _explain(error: RuntimeError) -> LlmmtError | None:
    said = str(error)
    if is_out_of_memory(error):
        return LlmmtError(
            "The GPU ran out of memory. Check that no other job is using it; or lower "
            "--micro-batch, raise --recompute, or pass --offload. Checkpoints are intact."
        )
    if isinstance(error, torch.distributed.DistError) or re.search(f"NCCL|{PEER_IS_GONE}", said):
        return link_error(error)
    if "no kernel image is available" in said:
        return LlmmtError(
            f"torch {torch.__version__} has no kernels for this GPU. Install a wheel for another "
            "CUDA version (see pytorch.org): new cards need a new one, and old cards an old one."
        )
    if re.search(_BUILD_FAILED, said):
        reason = next(
            (line for line in said.splitlines() if "error:" in line), said.splitlines()[0]
        )
        return LlmmtError(
            f"The compiler failed ({reason.strip()[:300]}). Name a recent gcc in CC and g++ in "
            "CXX, or do without compiling: --no-compile --no-offload."
        )
    return None
