"""`llmmt doctor`: checks a machine, and llmmt's fast paths on it, with no network."""

import os
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory, mkdtemp
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, PositiveFloat

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import cache_folder
from llmmt.runtime.progress import say
from llmmt.runtime.ranks import Ranks
from llmmt.runtime.settings import Role, Settings, split_commas, stage
from llmmt.stages.doctor.findings import Checkup, Finding

CheckName = Literal[
    "driver", "compiler", "memory", "disk", "all-reduce", "training", "fp8", "decoding", "comet"
]
# Each takes a folder to work in, and returns a Finding.
_CHECKS: dict[CheckName, str] = {
    "driver": "llmmt.stages.doctor.machine:check_driver",
    "compiler": "llmmt.stages.doctor.machine:check_compiler",
    "memory": "llmmt.stages.doctor.machine:check_memory",
    "disk": "llmmt.stages.doctor.machine:check_disk",
    "all-reduce": "llmmt.stages.doctor.all_reduce:check_all_reduce",
    "training": "llmmt.stages.doctor.training:check_training",
    "fp8": "llmmt.stages.doctor.training:check_fp8",
    "decoding": "llmmt.stages.doctor.inference:check_decoding",
    "comet": "llmmt.stages.doctor.inference:check_comet",
}
_NEED_A_DEVICE = ("all-reduce", "training", "fp8", "decoding", "comet")
_REINSTALL = "Reinstall torch and llmmt in a fresh environment, and check the card with nvidia-smi."


class DoctorJob(Settings):
    folder: Annotated[Path, Role.POSITIONAL] = Path()
    """Where your runs will be written. Its disk is timed."""
    checks: Annotated[tuple[CheckName, ...], BeforeValidator(split_commas)] = get_args(CheckName)
    """The checks to run, with commas between."""
    time_limit: PositiveFloat = 300
    """Seconds after which one check counts as hung."""


@stage(DoctorJob)
def doctor(job: DoctorJob) -> Checkup:
    """Check this machine, and compare the fast paths with plain PyTorch on small random models."""
    if not job.folder.is_dir():
        raise LlmmtError(f"{job.folder} is not a folder. Name the one that your runs will go in.")
    if Ranks.from_environment().count > 1:
        raise LlmmtError("doctor starts ranks of its own. Run it once a node, with no launcher.")
    started, log = time.monotonic(), cache_folder("doctor") / "log.txt"
    log.write_text("")
    findings = _run_checks([name for name in _CHECKS if name in job.checks], job, log)
    return Checkup(findings=findings, seconds=time.monotonic() - started, log=str(log))


def _run_checks(names: Sequence[CheckName], job: DoctorJob, log: Path) -> dict[str, Finding]:
    """Runs them in a worker process, so that a crash or a hang ends only one check."""
    from loky import BrokenProcessPool, ProcessPoolExecutor

    findings: dict[str, Finding] = {}
    # loky takes the growth of a worker that imports torch for a leak, and warns of it.
    quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
    with TemporaryDirectory(prefix="llmmt-doctor-") as scratch, quiet:
        worker = ProcessPoolExecutor(1)
        try:
            for number, name in enumerate(names, 1):
                driver = findings.get("driver")
                if name in _NEED_A_DEVICE and driver and driver.status == "fault":
                    findings[name] = Finding(status="skipped", detail="It needs a working driver.")
                    continue
                say(f"doctor: checking {name} ({number} of {len(names)})")
                folder = job.folder if name == "disk" else Path(mkdtemp(dir=scratch))
                try:
                    task = worker.submit(_run_check, _CHECKS[name], folder, log)
                    findings[name] = task.result(job.time_limit)
                except TimeoutError:
                    detail = f"It did not end within {job.time_limit:g} s."
                    remedy = f"If the machine is busy, raise --time-limit. If not: {_REINSTALL}"
                    findings[name] = Finding(status="fault", detail=detail, remedy=remedy)
                except BrokenProcessPool:
                    detail = "It crashed, or the kernel killed it for want of memory."
                    findings[name] = Finding(status="fault", detail=detail, remedy=_REINSTALL)
                # A CUDA error outlasts its check, and a card in exclusive mode takes one process.
                if findings[name].status == "fault" or name == "driver":
                    worker.shutdown(kill_workers=True)
                    worker = ProcessPoolExecutor(1)
        finally:
            worker.shutdown(kill_workers=True)
    return findings


def _run_check(check: str, folder: Path, log: Path) -> Finding:
    with log.open("a") as opened:
        os.dup2(opened.fileno(), 1)
        os.dup2(opened.fileno(), 2)
    try:
        return resolve_name(check)(folder)
    except LlmmtError as error:  # its message holds the remedy
        return Finding(status="fault", detail=str(error))
    except Exception as error:
        traceback.print_exc()
        detail = traceback.format_exception_only(error)[0].strip().splitlines()[0]
        return Finding(status="fault", detail=detail, remedy=_REINSTALL)
