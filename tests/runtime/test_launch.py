import os
import signal
import subprocess
import sys
import threading

import pytest

from llmmt.runtime import launch, restart
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import run_launched
from llmmt.runtime.ranks import Ranks
from llmmt.runtime.settings import Settings

# Like deepspeed, it starts the rank as its child and passes no signal on.
LAUNCHER = """
import os, pathlib, signal, subprocess, sys, time
if "LOCAL_RANK" not in os.environ:
    sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": "0"}))

def save(*_):
    pathlib.Path(sys.argv[-1], "error.txt").write_text("saved")
    sys.exit(1)

signal.signal(signal.SIGTERM, save)
os.kill(int(sys.argv[1]), signal.SIGTERM)
time.sleep(20)
"""


def test_sigterm_reaches_the_ranks_and_waits_for_them(tmp_path):
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    launcher = f"{sys.executable} {tmp_path / 'launcher.py'} {os.getpid()}"
    with pytest.raises(LlmmtError, match=r"^saved$"):
        run_launched(launcher, "pretrain", Settings(), tmp_path)


# Like deepspeed, it kills its rank when Ctrl-C reaches it. The rank presses Ctrl-C.
IMPATIENT_LAUNCHER = """
import os, pathlib, signal, subprocess, sys, time
if "LOCAL_RANK" not in os.environ:
    rank = subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": "0"})
    signal.signal(signal.SIGINT, lambda *_: rank.kill())
    sys.exit(rank.wait())

def save(*_):
    time.sleep(1)
    pathlib.Path(sys.argv[-1], "error.txt").write_text("saved at update 5")
    sys.exit(1)

signal.signal(signal.SIGINT, save)
os.killpg(int(sys.argv[1]), signal.SIGINT)
time.sleep(20)
"""
CALLER = """
import os, sys
from llmmt.runtime.launch import run_launched
from llmmt.runtime.settings import Settings
run_launched(f"{sys.executable} {sys.argv[1]} {os.getpid()}", "pretrain", Settings(), None)
"""


def test_ctrl_c_reaches_the_ranks_and_not_their_launcher(tmp_path):
    (tmp_path / "launcher.py").write_text(IMPATIENT_LAUNCHER)
    run = subprocess.run(
        [sys.executable, "-c", CALLER, tmp_path / "launcher.py"],
        capture_output=True,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert run.stderr.endswith("LlmmtError: saved at update 5\n")


def test_the_first_ranks_error_is_reported_and_not_its_peers_loss_of_it(tmp_path, monkeypatch):
    causes = iter(["The GPU ran out of memory.", "Another rank has ended."])

    def stage():
        raise LlmmtError(next(causes))

    monkeypatch.setattr(launch, "allow_restarts", lambda: None)
    monkeypatch.setattr(launch, "resolve_name", lambda _: stage)
    (tmp_path / "job.json").write_text("{}")
    for _ in range(2):
        with pytest.raises(SystemExit):
            launch._run_as_rank("pretrain", tmp_path)
    assert (tmp_path / "error.txt").read_text() == "The GPU ran out of memory."


@pytest.mark.parametrize(
    ("command", "is_restarted"),
    [
        ("run recipe.yaml", True),
        ("pretrain --redo", True),  # it resumes what it began with --redo
        ("run recipe.yaml --redo pretrain", False),
        ("run --redo=pretrain recipe.yaml", False),
    ],
)
def test_a_restart_never_makes_finished_steps_again(command, is_restarted, tmp_path, monkeypatch):
    monkeypatch.setattr(restart, "_allowed", threading.Event())
    monkeypatch.setattr(sys, "argv", ["llmmt", *command.split()])
    restart.allow_restarts()
    alone = ProcessGroup(Ranks())
    assert restart.Restart(tmp_path / "restart", alone, None).is_possible == is_restarted
