"""A small recipe, and what a run of it wrote."""

from llmmt.recipe.graph import build_graph
from llmmt.recipe.reading import read_recipe

RECIPE = """
langs: en-ja
data: {train: train.tsv, dev: dev.tsv, sft: {corpus: kept, sample: 30}, sft_dev: dev.tsv}
tests: {toy: test.tsv}
filter: {encoder: none}
scratch: {vocabulary: 400, width: 16, layers: 1, heads: 2}
pack: {length: 32}
pretrain: {max_steps: 2, batch_size: 4}
sft: {max_steps: 2, batch_size: 4}
systems:
  mono: {pack: {layout: mono}}
  mix: {pack: {layout: mix}}
  mix-full: {pack: {layout: mix}, sft: {method: full}}
baseline: mono
evaluate: {metrics: chrf, resamples: 100, length_ratio: 0.1}
"""


def written(folder):
    """When each output was made."""
    records = [x for x in folder.rglob("*manifest.json") if "report" not in x.parts]
    return {str(x.relative_to(folder)): x.stat().st_mtime_ns for x in records}


def redone(before, after):
    return sorted(x.removesuffix("/manifest.json") for x in after if after[x] != before.get(x))


def steps_of(name, *overrides, tmp_path):
    recipe = read_recipe(name, overrides)
    return list(build_graph(recipe, tmp_path, tmp_path, overwrite=False).steps)
