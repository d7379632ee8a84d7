"""The ranks of one job, and the little that they tell each other outside of gradients."""

import atexit
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, TypeVar

from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Draft, Output
from llmmt.runtime.ranks import Ranks

T = TypeVar("T")


def lost_contact(error: RuntimeError) -> LlmmtError:
    return LlmmtError(
        f"Contact with another rank was lost ({str(error).splitlines()[0][:200]}). "
        "What was saved is intact: run the same command to go on."
    )


class ProcessGroup:
    """Without a launcher it is a group of one, and torch is not imported."""

    def __init__(self, ranks: Ranks, gloo_group: Any = None) -> None:
        self.rank, self.size, self.is_main = ranks.rank, ranks.count, ranks.is_main
        self.launched = ranks.launched
        self._gloo_group = gloo_group

    @cached_property
    def local_size(self) -> int:
        """The ranks on this host. Every rank must ask, the first time."""
        return self.gather(socket.gethostname()).count(socket.gethostname())

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, on every rank."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values = [value] * self.size
        try:
            dist.all_gather_object(values, value, group=self._gloo_group)
        except RuntimeError as error:  # all that gloo raises
            raise lost_contact(error) from None
        values[self.rank] = value  # the very object, not a copy
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` once. Every rank waits, and gets its result or its error."""
        if self.size == 1:
            return work()
        outcome: Any = None
        if self.is_main:
            try:
                outcome = work()
            except (LlmmtError, OSError) as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @contextmanager
    def writing(self, output: Output) -> Iterator[Draft]:
        """`output.writing()`, held by the main rank and seen by all."""
        with ExitStack() as stack:
            draft = self.on_main(lambda: stack.enter_context(output.writing()))
            if not all(self.gather(draft.work.exists())):
                raise LlmmtError(f"Not every node sees {draft.work}. Put --out on a shared disk.")
            yield draft
            self.gather(None)  # no rank may still be reading when the draft goes


@cache
def process_group() -> ProcessGroup:
    ranks = Ranks.from_environment()
    if not ranks.launched:
        return ProcessGroup(ranks)
    import torch
    import torch.distributed as dist

    if "MASTER_ADDR" not in os.environ:
        raise LlmmtError("Set MASTER_ADDR to the first node's name, as launch/slurm.sh does.")
    if os.environ["MASTER_ADDR"] in ("127.0.0.1", "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    os.environ.setdefault("MASTER_PORT", "29500")
    device = default_device()
    # DeepSpeed knows only these names, and takes LOCAL_RANK as the index of the card.
    local_rank = device.index if device.type == "cuda" else ranks.local_rank
    os.environ.update(RANK=str(ranks.rank), WORLD_SIZE=str(ranks.count), LOCAL_RANK=str(local_rank))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // ranks.count))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    # gloo's threads free a finished exchange's tensors a moment later, and need the GIL for it.
    # If the interpreter is shutting down by then, the process aborts.
    atexit.register(time.sleep, 0.5)
    # Off the GPU, and patient: the main rank may tokenize for hours. A dead peer is seen at once.
    return ProcessGroup(ranks, dist.new_group(backend="gloo", timeout=timedelta(days=1)))
