import pytest

from llmmt.stages.doctor import random_models


@pytest.fixture(scope="session")
def texts(pairs):
    return [side for pair in pairs for side in pair]


@pytest.fixture(scope="session")
def encoder(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("encoder")
    return random_models.save_encoder(folder, texts, random_models.XLM_ROBERTA)
