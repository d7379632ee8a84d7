"""`llmmt pretrain` on several GPUs: `deepspeed launch/pretrain.py OPTIONS`."""

import sys

from llmmt.cli.main import run_command

if __name__ == "__main__":
    run_command("pretrain", sys.argv[1:])
