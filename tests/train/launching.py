"""Starting training as users do."""

import sys
from pathlib import Path

from llmmt.runtime.launch import free_port
from tests.helpers import ROOT

PROGRAMS = Path(sys.executable).parent


def options(settings):
    return [word for k, v in settings.items() for word in (f"--{k.replace('_', '-')}", str(v))]


def two_ranks(stage):
    launcher = [PROGRAMS / "deepspeed", "--num_accelerators", 2, "--master_addr", "127.0.0.1"]
    return list(map(str, [*launcher, "--master_port", free_port(), ROOT / f"launch/{stage}.py"]))


def one_device(stage):
    return [sys.executable, "-m", "llmmt", stage]
