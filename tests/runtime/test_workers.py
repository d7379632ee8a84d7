import signal
import subprocess
import sys

import psutil
import pytest

FILTER = """
import os, sys, time
import llmmt
from llmmt.corpus import cleaning

def stall(block, **_):
    os.write(1, b"working\\n")
    time.sleep(100)

cleaning._BLOCK_PAIRS, cleaning._judge_block, cleaning._worker_count = 10, stall, lambda: 2
llmmt.filter(sys.argv[1], langs="en-ja", encoder="none", out=sys.argv[2])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_filter_leaves_no_workers(corpus_file, tmp_path, number):
    command = [sys.executable, "-c", FILTER, corpus_file, tmp_path / "kept.tsv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"working\n"
        children = psutil.Process(job.pid).children(recursive=True)
        assert len(children) >= 2
        job.send_signal(number)
        try:
            job.communicate(timeout=30)  # the pipes close when the last process has ended
        except subprocess.TimeoutExpired:
            for child in filter(psutil.Process.is_running, children):
                child.kill()
            pytest.fail("a worker outlived the job")
