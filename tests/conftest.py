import os
from pathlib import Path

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

TESTS = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--on-cpu", action="store_true", help="run tests/gpu on the CPU")


def pytest_configure(config):
    """Only a run of nothing but tests/gpu may see a GPU. The other tests expect the CPU's fp32."""
    paths = [(config.invocation_params.dir / word).resolve() for word in config.args]
    only_gpu_tests = all(path.is_relative_to((TESTS / "gpu").resolve()) for path in paths)
    if config.getoption("on_cpu") or not only_gpu_tests:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        folders = [str(TESTS / "cpu_only"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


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
