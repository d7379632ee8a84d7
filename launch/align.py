"""`llmmt align` on several GPUs: `deepspeed launch/align.py OPTIONS`."""

import sys

from llmmt.cli.main import run_command
from llmmt.runtime.restart import allow_restarts

if __name__ == "__main__":
    allow_restarts()
    run_command("align", sys.argv[1:])
