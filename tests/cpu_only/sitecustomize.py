"""Hides the GPUs from every Python that the tests start.

Inheriting the variable is not enough: the `deepspeed` launcher overwrites it for its ranks.
"""

import os

os.environ["CUDA_VISIBLE_DEVICES"] = ""
