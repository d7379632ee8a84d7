import pytest

import llmmt
from llmmt.corpus.pairs import write_pairs


@pytest.fixture(scope="session")
def translator(tmp_path_factory, tiny_llama, corpus_file):
    """Trained until its samples end and differ in quality, and no further."""
    out = tmp_path_factory.mktemp("translator") / "model"
    settings = {"method": "full", "max_steps": 150, "batch_size": 16, "learning_rate": 1e-2}
    settings |= {"prompts": {"ja-en": "{source}="}, "directions": "ja-en", "warmup": 10}
    llmmt.sft(corpus_file, langs="en-ja", model=tiny_llama, out=out, **settings)
    return out


@pytest.fixture(scope="session")
def ja_en(pairs):
    return [pair.reversed for pair in pairs]


@pytest.fixture(scope="session")
def few_pairs(tmp_path_factory, ja_en):
    """Seven: too few for any to be held out, and uneven over two ranks."""
    path = tmp_path_factory.mktemp("few") / "pairs.tsv"
    write_pairs(path, ja_en[:7])
    return path


@pytest.fixture(scope="session")
def triples(ja_en):
    """A rejected translation starts as its chosen one does, for zero to six words."""
    return [
        (source, target, " ".join(target.split()[:n] + ja_en[100 + n].target.split()[n // 2 :]))
        for n, (source, target) in enumerate(ja_en[:7])
    ]


@pytest.fixture(scope="session")
def triples_file(tmp_path_factory, triples):
    path = tmp_path_factory.mktemp("triples") / "triples.tsv"
    rows = [("source", "chosen", "rejected"), *triples]
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


@pytest.fixture
def align(translator, corpus_file, tmp_path):
    """Runs a small job, by default on the whole corpus, and returns its results."""

    def run(corpus=None, out="out", **changes):
        settings = {"langs": "ja-en" if corpus else "en-ja", "model": translator, "tune": "full"}
        settings |= {"reward": "chrf", "batch_size": 8, "samples": 4, "max_steps": 2}
        settings |= {"dev_sample": 10, "learning_rate": 1e-3, "out": tmp_path / out}
        return llmmt.align(corpus or corpus_file, **settings | changes).results

    return run
