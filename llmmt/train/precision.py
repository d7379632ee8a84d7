"""Settling `--precision auto` once for a whole run."""

from typing import TypeVar

from llmmt.models.folders import ModelFolder
from llmmt.models.precision import TokenRows, choose_precision
from llmmt.runtime.devices import default_device
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.files import replace_file
from llmmt.runtime.gpu_faults import reporting_gpu_faults
from llmmt.runtime.outputs import Draft
from llmmt.train.saving.folders import steps_in
from llmmt.train.settings import FitSettings

Job = TypeVar("Job", bound=FitSettings)


def with_precision(
    job: Job, model: ModelFolder, examples: TokenRows, group: ProcessGroup, draft: Draft
) -> Job:
    """`job` with bf16 or fp32 in place of auto: the same on every rank, and after resuming."""
    record = draft.work / "precision"

    def decide() -> str:
        if steps_in(draft.work / "checkpoints"):
            # With no record, the run began before runs kept one, in the device's own precision.
            return record.read_text() if record.exists() else job.precision
        with reporting_gpu_faults():  # here, so that every rank gets the message
            chosen = choose_precision(model, job.precision, default_device(), lambda: examples)
        replace_file(record, chosen.encode())
        return chosen

    return job.model_copy(update={"precision": group.on_main(decide)})
