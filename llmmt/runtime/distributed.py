"""The process group: the ranks of one job, and the messages they exchange besides gradients."""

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
from llmmt.runtime.disk import reporting_full_disk
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.links import check_gpus_connect, link_error
from llmmt.runtime.outputs import Draft, Output
from llmmt.runtime.ranks import Ranks

T = TypeVar("T")


class ProcessGroup:
    """Without a launcher it is a group of one, and torch is not imported.

    Its messages go through gloo, so a rank that waits here never runs into NCCL's time limit.
    Every rank must make the same calls in the same order.
    """

    def __init__(self, ranks: Ranks, gloo_group: Any = None) -> None:
        self.rank, self.size, self.is_main = ranks.rank, ranks.count, ranks.is_main
        self.launched = ranks.launched
        self._ranks, self._gloo_group = ranks, gloo_group

    @cached_property
    def local_size(self) -> int:
        """How many ranks run on this host."""
        return self.gather(socket.gethostname()).count(socket.gethostname())

    @cached_property
    def background(self) -> "ProcessGroup":
        """The same ranks on connections of their own, for use by a second thread."""
        return ProcessGroup(self._ranks, _new_gloo_group() if self.size > 1 else None)

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, on every rank."""
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values = [value] * self.size
        try:
            dist.all_gather_object(values, value, group=self._gloo_group)
        except RuntimeError as error:  # all that gloo raises
            raise link_error(error) from None
        values[self.rank] = value  # the very object, not a copy
        return values

    def on_each(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank. All get every result, or the first rank's error."""
        if self.size == 1:
            return [work()]
        outcome: Any
        try:
            with reporting_full_disk():
                outcome = work()
        except (LlmmtError, OSError) as error:
            outcome = error
        outcomes = self.gather(outcome)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the main rank. Every rank waits, and gets its result or its error."""
        here: Callable[[], Any] = work if self.is_main else lambda: None
        return self.on_each(here)[0]

    @contextmanager
    def writing(self, output: Output) -> Iterator[Draft]:
        """`output.writing()`, held by the main rank and seen by all."""
        with ExitStack() as stack:
            draft = self.on_main(lambda: stack.enter_context(output.writing()))
            if not all(self.gather(draft.work.exists())):
                raise LlmmtError(f"Not every node sees {draft.work}. Put --out on a shared disk.")
            yield draft
            self.gather(None)  # no rank may still be reading when the draft is removed


@cache
def process_group() -> ProcessGroup:
    """Join the ranks that a launcher started, if there is one."""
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
    try:
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        group = ProcessGroup(ranks, _new_gloo_group())
    except RuntimeError as error:
        raise link_error(error) from None
    # gloo's threads free a finished exchange's tensors a moment later, and need the GIL for it.
    # If the interpreter is shutting down by then, the process aborts.
    atexit.register(time.sleep, 0.5)
    if device.type == "cuda" and ranks.count > 1:
        group.gather(None)  # so that a slow start is not taken for a hang
        check_gpus_connect(device)
    return group


def _new_gloo_group() -> Any:
    """With a long time limit: the main rank may tokenize for hours. A dead peer is seen at once."""
    import torch.distributed as dist

    return dist.new_group(backend="gloo", timeout=timedelta(days=1))
