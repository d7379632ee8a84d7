"""Checks that go wrong, for the doctor's worker process to import."""

import os
import signal
import time

from llmmt.runtime.errors import LlmmtError
from llmmt.stages.doctor.findings import Finding


def crash(folder):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(folder):
    time.sleep(600)


def fail(folder):
    print("noise from a library")
    raise RuntimeError("CUDA error: an illegal memory access\nPages of advice")


def refuse(folder):
    raise LlmmtError("The NVIDIA driver is too old. Update it.")


def succeed(folder):
    return Finding(status="ok", detail="All is well.")
