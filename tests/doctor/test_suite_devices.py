import os
import subprocess
import sys


def test_a_launcher_cannot_show_the_tests_ranks_a_gpu():
    words = [sys.executable, "-c", "import os; print(repr(os.environ['CUDA_VISIBLE_DEVICES']))"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1"}
    assert subprocess.check_output(words, env=environment, text=True) == "''\n"
