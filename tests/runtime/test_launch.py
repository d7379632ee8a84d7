import os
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
