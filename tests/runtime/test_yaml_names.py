from pathlib import Path

import pytest

from llmmt.recipe.reading import read_recipe
from llmmt.runtime.errors import LlmmtError

RECIPE = """
langs: en-no
model: NAME
baseline: NAME
root: NAME
tests: {news: {corpus: NAME, langs: en-no, sheet: NAME}}
data:
  train: NAME
  sft: {corpus: [NAME, b], columns: [en, no]}
sft: {start_token: no, epochs: 1.50, batch_size: 1_000}
systems:
  NAME:
  dropped: no
  rate: {grid: {sft.learning_rate: [1.0e-4]}}
"""


@pytest.mark.parametrize("name", ["no", "On", "2024", "007", "1.10", "2024-05-01", "1_000"])
def test_values_that_yaml_would_convert_work_as_names(tmp_path, name):
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace("NAME", name))
    recipe = read_recipe(str(tmp_path / "recipe.yaml"), [f"launcher={name}"])
    system, news = recipe.systems[name], recipe.tests.root["news"]
    assert {recipe.baseline, recipe.launcher, system.model, news.sheet} == {name}
    paths = recipe.root, news.corpus[0], system.data.train[0].corpus[0]
    assert {*paths, system.data.sft[0].corpus[0]} == {Path(name)}
    assert system.data.sft[0].columns == ("en", "no")
    assert (system.sft.start_token, system.sft.epochs, system.sft.batch_size) == (False, 1.5, 1000)
    assert list(recipe.systems) == [name, "rate-0.0001"]


def test_a_wrong_number_is_still_reported_as_a_number(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace("NAME", "a"))
    with pytest.raises(LlmmtError, match=r"batch_size: .*not 1\.5$"):
        read_recipe(str(tmp_path / "recipe.yaml"), ["sft.batch_size=1.5"])
