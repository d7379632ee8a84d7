import pytest

import llmmt
from llmmt.corpus.pairs import write_pairs
from tests.recipe.runs import RECIPE


@pytest.fixture
def run(pairs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in {"train": pairs[:300], "dev": pairs[300:310], "test": pairs[297:302]}.items():
        write_pairs(tmp_path / f"{name}.tsv", part)
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return lambda *overrides, **named: llmmt.run("recipe.yaml", overrides, out="out", **named)
