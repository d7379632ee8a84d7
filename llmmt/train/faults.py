"""Turning faults of the machine into messages that name the cause and the remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from llmmt.runtime.compilers import compile_problem, deepspeed_build_problem
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.gpu_faults import is_out_of_memory, reporting_gpu_faults
from llmmt.runtime.links import PEER_IS_GONE, link_error
from llmmt.train.planning.plan import Plan

_BUILD_FAILED = (
    r"C\+\+ compile error|C\+\+ compiler found|find C compiler|Error building extension"
    r"|Unable to JIT load|CalledProcessError: Command .*(gcc|clang|cc)\b"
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
    with reporting_gpu_faults():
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
    if re.search(_BUILD_FAILED, said):
        reason = next(
            (line for line in said.splitlines() if "error:" in line), said.splitlines()[0]
        )
        return LlmmtError(
            f"The compiler failed ({reason.strip()[:300]}). Name a recent gcc in CC and g++ in "
            "CXX, or do without compiling: --no-compile --no-offload."
        )
    return None
