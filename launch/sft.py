"""`llmmt sft` on several GPUs: `deepspeed launch/sft.py OPTIONS`."""

import sys

from llmmt.cli.main import run_command

if __name__ == "__main__":
    run_command("sft", sys.argv[1:])
