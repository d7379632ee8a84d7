"""Runs several alignment jobs in one launch: `deepspeed run_jobs.py JOBS.json`."""

import json
import sys
from pathlib import Path

import llmmt

for job in json.loads(Path(sys.argv[-1]).read_text()):
    llmmt.align(**job)
