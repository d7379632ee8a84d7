import os

# Tiny models gain nothing from threads, and lose a great deal when a core is busy.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# No test may reach a data set's real address; those that download start a server of their own.
os.environ["LLMMT_DATA_MIRROR"] = "http://127.0.0.1:9"

import pytest
from hypothesis import settings

from llmmt.corpus.generated import generate_pairs
from llmmt.corpus.pairs import write_pairs
from tests.helpers import save_rinna_tokenizer, save_tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LLMMT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def pairs():
    """Generated English-Japanese pairs."""
    return generate_pairs(400, seed=0)


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory, pairs):
    path = tmp_path_factory.mktemp("corpus") / "pairs.tsv"
    write_pairs(path, pairs)
    return path


@pytest.fixture(scope="session")
def rinna_tokenizer(tmp_path_factory, pairs):
    texts = [side for pair in pairs for side in pair]
    return save_rinna_tokenizer(tmp_path_factory.mktemp("tokenizer"), texts)


@pytest.fixture(scope="session")
def tiny_neox(tmp_path_factory, rinna_tokenizer):
    return save_tiny_model(tmp_path_factory.mktemp("neox"), rinna_tokenizer)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory, rinna_tokenizer):
    return save_tiny_model(tmp_path_factory.mktemp("llama"), rinna_tokenizer, "llama")
