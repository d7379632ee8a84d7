import pytest

from tests.evaluate.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, {"news": "en-ja,ja-en", "talks": "en-ja", "chat": "en-ja"})
