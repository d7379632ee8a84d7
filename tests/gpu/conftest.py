"""Values on a GPU against fp32 on the CPU. `pytest tests/gpu --on-cpu` checks these tests."""

import pytest
import torch

from llmmt.runtime.devices import default_device
from llmmt.stages.doctor import random_models


@pytest.fixture(scope="session", autouse=True)
def device(request):
    device = default_device()
    if device.type == "cpu" and not request.config.getoption("on_cpu"):
        pytest.skip("no GPU is visible; `make gpu` runs these tests on one")
    return device


@pytest.fixture(scope="session")
def texts(pairs):
    return [side for pair in pairs for side in pair]


@pytest.fixture(scope="session")
def causal_lm(tmp_path_factory, texts):
    """Saves a small model. Its weights are bf16, so both sides start from the same values."""

    def save(family, **changes):
        shape = {"neox": random_models.NEOX, "llama": random_models.LLAMA}[family] | changes
        folder = tmp_path_factory.mktemp(family)
        return random_models.save_causal_lm(folder, texts, shape, torch.bfloat16)

    return save
