"""Keeping torch's threads from spinning on a busy CPU."""

import os

# Between operations, OpenMP's threads spin 300,000 times before they sleep. If other processes
# want the cores, the spinning takes the time that the working thread needs. See
# benchmarks/threads.py.
SPIN_COUNT = "500"


def limit_spinning() -> None:
    """Unless the user has chosen a policy. OpenMP reads it once, when torch is imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)
