"""Going on with a leaner plan when a GPU runs out of memory.

One device changes its plan in place and repeats the update. Under DeepSpeed the ranks restart,
and resume from the last checkpoint.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from pydantic import BaseModel

from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file
from llmmt.runtime.gpu_faults import is_out_of_memory
from llmmt.runtime.launch import free_port
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say
from llmmt.runtime.restart import Restart
from llmmt.train.planning.plan import Plan
from llmmt.train.worker import Worker

T = TypeVar("T")


class _Failure(BaseModel):
    """The leanest plan that has run out of memory so far."""

    devices: str
    available: float
    peak: float

    def rules_out(self, plan: Plan) -> bool:
        """Not on other devices, nor if memory has been freed since, as by another job's end."""
        same_room = plan.devices == self.devices and plan.available < 1.05 * self.available
        return same_room and plan.peak >= self.peak


class Fallbacks:
    def __init__(self, plan: Plan, group: ProcessGroup, draft: Draft) -> None:
        self._group, self._draft = group, draft
        self._record = draft.work / "out-of-memory.json"
        plans = [plan, *plan.fallbacks]
        if failure := group.on_main(self._read_failure):
            plans = [p for p in plans if not failure.rules_out(p)] or plans[-1:]
        self.plan, *self._leaner = plans
        if self.plan is not plan:
            say("This run has run out of memory before, so it takes a leaner plan.")

    def retrying(self, worker: Worker, work: Callable[[], T]) -> T:
        """`work()`, repeated with each leaner plan that `worker` can take without a restart."""
        failure = None
        while True:
            try:
                if failure is None or self._replan(worker):
                    return work()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self._leaner):
                    raise
                failure = error.with_traceback(None)  # which holds the failed pass's tensors
            else:
                raise failure

    @contextmanager
    def restarting(self) -> Iterator[None]:
        """Restart every rank on the next plan if this one runs out of memory in the block."""
        port = self._group.on_main(free_port) if self._group.launched else None
        with Restart(self._draft.work / "restart", self._group, port) as restart:
            try:
                yield
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self._leaner):
                    raise
                self._record_failure()
                if not restart.is_possible:
                    raise LlmmtError(
                        "The GPU ran out of memory. Run the same job again in a new process: it "
                        f"will go on with a leaner plan ({self._leaner[0].summary})."
                    ) from None
                print(f"Rank {self._group.rank} ran out of memory. Restarting.", file=sys.stderr)
                restart.now()

    def _replan(self, worker: Worker) -> bool:
        gc.collect()
        torch.cuda.empty_cache()
        is_taken = True  # also if taking it runs out of memory, so that the next one is tried
        try:
            is_taken = worker.replan(self._leaner[0])
        finally:
            if is_taken:
                self._record_failure()
                self.plan = self._leaner.pop(0)
                say(f"The GPU ran out of memory. Going on with a leaner plan: {self.plan.summary}")
        return is_taken

    def _read_failure(self) -> _Failure | None:
        exists = self._record.exists()
        return _Failure.model_validate_json(self._record.read_bytes()) if exists else None

    def _record_failure(self) -> None:
        plan = self.plan
        failure = _Failure(devices=plan.devices, available=plan.available, peak=plan.peak)
        replace_file(self._record, failure.model_dump_json().encode())
        # A draft with nothing in it would be removed, and the record with it.
        (self._draft.path / "logs").mkdir(exist_ok=True)
