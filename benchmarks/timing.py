"""Timing whole commands."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any


def timed(words: list[Any], work: Path) -> tuple[float, str]:
    """Seconds and standard output of a whole process, with nothing in llmmt's cache."""
    environment = os.environ | {"LLMMT_CACHE": mkdtemp(dir=work)}
    start = time.perf_counter()
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout
