import pytest

import llmmt
from llmmt.corpus.generated import generate_pairs
from llmmt.corpus.pairs import write_pairs
from tests.nmt.families import m2m100, madlad, mbart, mbart50, nllb, opus, t5  # noqa: F401

SMALL = {"size": "tiny", "width": 64, "feed_forward": 128, "vocabulary_size": 700}


@pytest.fixture(scope="session")
def unseen():
    return generate_pairs(3040, seed=3)[3000:]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A model that has learnt the generated English-Japanese grammar."""
    folder = tmp_path_factory.mktemp("trained")
    write_pairs(folder / "train.tsv", generate_pairs(3000, seed=3))
    options = {"batch_size": 48, "max_steps": 450, "learning_rate": 5e-3, "dropout": 0}
    options |= {"eval_every": 50, "average": 2}
    llmmt.nmt_train(folder / "train.tsv", langs="en-ja", out=folder / "model", **SMALL, **options)
    return folder / "model"
