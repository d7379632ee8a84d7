"""Writes outputs.tar.xz. It was run once, on commit 5837da2, which released format 1:

    PYTHONPATH=CHECKOUT_OF_5837da2 python make_archive.py EMPTY_FOLDER outputs.tar.xz

The archive stands for what users have stored, so it is never made again with later code.
"""

import json
import os
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import llmmt

RECIPE = """\
langs: en-ja
data: {train: train.tsv, sft: {corpus: kept, sample: 40}}
tests: {toy: test.tsv}
filter: {encoder: none}
scratch: {vocabulary: 330, width: 16, layers: 1, heads: 2}
pack: {length: 32}
pretrain: {max_steps: 2, batch_size: 4}
sft: {max_steps: 2, batch_size: 4}
nmt_vocabulary: {vocabulary_size: 480}
nmt_train: {size: tiny, width: 16, feed_forward: 16, max_steps: 2, batch_size: 4}
systems:
  mix: {pack: {layout: mix}}
  mix-full: {pack: {layout: mix}, sft: {method: full}}
  snapshots: {pack: {layout: mix}, pretrain: {snapshot_every: 2}, sft: {seed: 2}}
  transformer: {kind: transformer, directions: en-ja}
  given: {kind: given, given: adapter}
baseline: mix
evaluate: {metrics: chrf, resamples: 100, length_ratio: 0.1}
"""
TRANSLATORS = {"pretrained": "en-ja", "adapter": "ja-en", "transformer": "en-ja"}
SHORT_RUN = 30


def jobs(folder, updates=400):
    """Each output's stage and settings."""
    pairs = {"corpus": folder / "train.tsv", "langs": "en-ja"}
    training = {"max_steps": updates, "batch_size": 16, "learning_rate": 0.01, "dropout": 0}
    small = {"size": "tiny", "width": 24, "feed_forward": 32, "vocabulary_size": 480}
    small |= {"encoder_layers": 1, "decoder_layers": 1}
    return {
        "base": ("scratch", pairs | {"vocabulary": 450, "width": 24, "layers": 1, "heads": 2}),
        "rows": ("pack", pairs | {"tokenizer": folder / "base", "length": 32}),
        "pretrained": ("pretrain", training | {"model": folder / "base", "data": folder / "rows"}),
        "adapter": ("sft", pairs | training | {"model": folder / "pretrained", "lora_rank": 4}),
        "transformer": ("nmt_train", pairs | training | small),
    }


def translations(folder, name):
    langs = TRANSLATORS[name]
    lines = (folder / "test.tsv").read_text(encoding="utf-8").splitlines()
    sources = [line.split("\t")[langs == "ja-en"] for line in lines]
    return llmmt.Translator(folder / name, langs=langs, length_ratio=0.5)(sources)


def interrupt(stage, settings, out):
    """Leave a run that died after its first checkpoint."""
    from llmmt.train.worker import Worker

    updates = [Worker.learn] * 12
    dying = patch.object(Worker, "learn", lambda *arguments: updates.pop()(*arguments))
    with dying, suppress(IndexError):
        getattr(llmmt, stage)(**settings, out=out, save_every=10)


def main(folder, archive):
    from llmmt.corpus.generated import generate_pairs
    from llmmt.corpus.pairs import write_pairs

    pairs = generate_pairs(124, seed=0)
    write_pairs(folder / "train.tsv", pairs[:120] + pairs[:60])  # some recur, as in real corpora
    write_pairs(folder / "test.tsv", pairs[120:])
    expected = {"dev_loss": {}}
    for name, (stage, settings) in jobs(folder).items():
        getattr(llmmt, stage)(**settings, out=folder / name)
    for name in TRANSLATORS:
        stage, settings = jobs(folder, SHORT_RUN)[name]
        with TemporaryDirectory() as unbroken:
            results = getattr(llmmt, stage)(**settings, out=unbroken).results
        expected["dev_loss"][name] = results["dev_loss"]
        interrupt(stage, settings, folder / f"unfinished-{name}")
    expected["translations"] = {name: translations(folder, name) for name in TRANSLATORS}
    (folder / "recipe.yaml").write_text(RECIPE)
    outcome = llmmt.run(folder / "recipe.yaml", {"root": str(folder)}, out=folder / "run")
    expected["scores"] = {f"{x.system} {x.langs}": x.score for x in outcome.results}
    (folder / "expected.json").write_text(json.dumps(expected, indent=2))
    with tarfile.open(archive, "w:xz") as file:
        file.add(folder, ".")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with patch("socket.gethostname", lambda: "host"):  # TensorBoard puts it in file names
        main(*(Path(word).resolve() for word in sys.argv[1:]))
