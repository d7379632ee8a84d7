import pytest

from llmmt.corpus.pairs import write_pairs
from llmmt.tokens.tokenizer import write_byte_bpe


@pytest.fixture(scope="session")
def byte_tokenizer(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("bytes")
    write_byte_bpe(folder, [side for pair in pairs for side in pair], 500)
    return folder


@pytest.fixture(scope="session")
def tuning(tmp_path_factory, pairs):
    """The settings of a short fine-tuning run, with `pairs[20:26]` as its dev set."""
    folder = tmp_path_factory.mktemp("tuning")
    write_pairs(folder / "train.tsv", pairs[:12])
    write_pairs(folder / "dev.tsv", pairs[20:26])
    settings = {"corpus": folder / "train.tsv", "dev": folder / "dev.tsv", "select": "last"}
    settings |= {"langs": "en-ja", "directions": "en-ja", "max_steps": 3, "learning_rate": 0.01}
    return settings
