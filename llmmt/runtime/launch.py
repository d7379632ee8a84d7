"""Running a stage under a launcher, from a process that is not one of its ranks."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from pydantic_core import to_json

from llmmt.runtime.disk import reporting_full_disk
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.ranks import Ranks
from llmmt.runtime.restart import allow_restarts
from llmmt.runtime.settings import Settings

SIGNALS_SKIP_LAUNCHER = "LLMMT_SIGNALS_SKIP_LAUNCHER"
"""An environment variable that tells a rank that its launcher will not kill it after a signal."""


def put_own_programs_on_path() -> None:
    """Put this Python's `deepspeed` and `ninja` on PATH, in case its environment is not active."""
    folder = str(Path(sys.executable).parent)
    if folder not in os.environ.get("PATH", "").split(os.pathsep):
        os.environ["PATH"] = os.pathsep.join([folder, os.environ.get("PATH", os.defpath)])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def deepspeed_launcher(ranks: int) -> str:
    """The command that starts a module on `ranks` of this machine's visible GPUs."""
    # Given a count, the launcher ignores CUDA_VISIBLE_DEVICES and takes the first cards.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    chosen = f"--num_accelerators {ranks}"
    if len(visible) >= ranks and all(card.isdigit() for card in visible):
        chosen = f"--include localhost:{','.join(visible[:ranks])}"
    return f"deepspeed {chosen} --master_addr 127.0.0.1 --master_port {free_port()} --module"


def run_launched(launcher: str, stage: str, job: Settings, shared_folder: Path | None) -> Any:
    """Run `llmmt.<stage>` on the launcher's ranks, and return its result as JSON data.

    `launcher` is a command that is followed by a module's name, such as `torchrun -m`.
    """
    put_own_programs_on_path()
    words = shlex.split(launcher)
    if not shutil.which(words[0]):
        raise LlmmtError(f"The launcher {words[0]!r} is not on PATH. Check its name.")
    with TemporaryDirectory(prefix=".job-", dir=shared_folder) as name:
        folder = Path(name).resolve()
        (folder / "job.json").write_text(job.model_dump_json(exclude_unset=True), encoding="utf-8")
        command = [*words, "llmmt.runtime.launch", stage, str(folder)]
        try:
            status = _run_forwarding_signals(command, str(folder))
        finally:  # after Ctrl-C too, when it tells which update was saved
            if (folder / "error.txt").exists():
                raise LlmmtError((folder / "error.txt").read_text(encoding="utf-8")) from None
        if status:
            raise LlmmtError(
                f"{stage} ended with status {status} under `{launcher}`; the cause is printed "
                "above. Run the same command to go on from what was saved."
            )
        return json.loads((folder / "result.json").read_bytes())


def _run_forwarding_signals(command: list[str], mark: str) -> int:
    """Run a launcher, and send Ctrl-C and SIGTERM to its ranks, whose command lines hold `mark`.

    The launcher runs in a session of its own, out of the terminal's reach: if it got the signal,
    it would kill the ranks before they had saved. A second Ctrl-C does reach it.
    """
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        return subprocess.call(command, stdout=2)
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        number = signal.SIGTERM if number == signal.SIGHUP else number
        ranks = [] if number == signal.SIGINT and received else _local_ranks(launcher.pid, mark)
        received.append(number)
        for pid in ranks or [-launcher.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    environment = os.environ | {SIGNALS_SKIP_LAUNCHER: "1"}
    with subprocess.Popen(command, stdout=2, env=environment, start_new_session=True) as launcher:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heeded = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]  # as under nohup
        earlier = {number: signal.signal(number, forward) for number in heeded}
        try:
            status = launcher.wait()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
    if signal.SIGINT in received:
        raise KeyboardInterrupt
    return status


def _local_ranks(launcher: int, mark: str) -> list[int]:
    import psutil

    ranks = []
    for process in psutil.Process(launcher).children(recursive=True):
        with suppress(psutil.Error):
            if mark in process.cmdline() and "LOCAL_RANK" in process.environ():
                ranks.append(process.pid)
    return ranks


def _run_as_rank(stage: str, folder: Path) -> None:
    allow_restarts()
    fields = json.loads((folder / "job.json").read_bytes())
    try:
        with reporting_full_disk():
            result = resolve_name(f"llmmt:{stage}")(**fields)
    except (LlmmtError, OSError) as error:
        # The first error is the cause. The other ranks then only find that a peer has ended.
        with suppress(FileExistsError), (folder / "error.txt").open("x", encoding="utf-8") as file:
            file.write(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    if Ranks.from_environment().is_main:
        (folder / "result.json").write_bytes(to_json(result))


if __name__ == "__main__":
    _run_as_rank(sys.argv[-2], Path(sys.argv[-1]))
