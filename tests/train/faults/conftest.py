import pytest

import llmmt
from llmmt.train.worker import Worker


@pytest.fixture
def job(tiny_neox, packed, tmp_path):
    settings = {"model": tiny_neox, "data": packed, "out": tmp_path / "out", "batch_size": 4}
    return settings | {"max_steps": 8, "save_every": 2, "learning_rate": 0.01}


@pytest.fixture
def unbroken(job, tmp_path):
    llmmt.pretrain(**job | {"out": tmp_path / "unbroken"})
    return tmp_path / "unbroken"


@pytest.fixture
def at_update(monkeypatch):
    """Call `action(worker)` once, just before the given update."""

    def arrange(number, action):
        learn, calls = Worker.learn, iter(range(1, 10**6))

        def interfering(worker, *arguments, **named):
            if next(calls) == number:
                action(worker)
            return learn(worker, *arguments, **named)

        monkeypatch.setattr(Worker, "learn", interfering)

    return arrange
