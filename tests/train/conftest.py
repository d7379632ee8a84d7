import pytest

import llmmt
from llmmt.corpus.pairs import Pair, write_pairs
from tests.helpers import save_tiny_model


@pytest.fixture(scope="session")
def packed(tmp_path_factory, pairs, rinna_tokenizer):
    """Nine rows, the last of them short: too few for any to be held out."""
    folder = tmp_path_factory.mktemp("packed")
    write_pairs(folder / "few.tsv", pairs[:9])
    settings = {"langs": "en-ja", "tokenizer": rinna_tokenizer}
    whole = llmmt.pack(folder / "few.tsv", out=folder / "whole", length=2048, **settings).results
    length = (whole["text_tokens"] + whole["ending_tokens"]) * 2 // 17 + 1
    rows = llmmt.pack(folder / "few.tsv", out=folder / "rows", length=length, **settings)
    assert rows.results["rows"] == 9
    assert rows.results["padding"]
    return folder / "rows"


@pytest.fixture(scope="session")
def uneven_pairs(pairs):
    """Targets of one to about 150 tokens."""
    repeats = [0, 0, 7, 0, 1, 0, 0, 9, 0, 0, 2]
    return [Pair(s, t * n or "本") for (s, t), n in zip(pairs, repeats, strict=False)]


@pytest.fixture(scope="session")
def uneven_file(tmp_path_factory, uneven_pairs):
    path = tmp_path_factory.mktemp("uneven") / "pairs.tsv"
    write_pairs(path, uneven_pairs)
    return path


@pytest.fixture(scope="session")
def dropout_neox(tmp_path_factory, rinna_tokenizer):
    """With rinna's dropout rates."""
    folder = tmp_path_factory.mktemp("dropout")
    return save_tiny_model(folder, rinna_tokenizer, attention_dropout=0.1, hidden_dropout=0.1)
