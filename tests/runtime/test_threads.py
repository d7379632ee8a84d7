import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, "500"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "passive"}, "0")],
)
def test_openmp_spins_briefly_unless_the_user_chose_otherwise(chosen, spins):
    """Asks torch's own OpenMP library, without the seconds that importing torch takes."""
    code = (
        "import ctypes, importlib.util, pathlib, llmmt\n"
        "torch = pathlib.Path(importlib.util.find_spec('torch').origin).parent\n"
        "ctypes.CDLL(next(torch.glob('lib/libgomp*'), 'libgomp.so.1'))"
    )
    others = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    environment = others | chosen | {"OMP_DISPLAY_ENV": "verbose"}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in run.stderr.decode()
