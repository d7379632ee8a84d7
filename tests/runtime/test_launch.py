import os
import signal
import subprocess
import sys

import pytest

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import run_launched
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
