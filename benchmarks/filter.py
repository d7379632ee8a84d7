"""`llmmt filter` beside sentence-transformers' `encode`, at LEALLA-large's shape.

    python benchmarks/filter.py --data DATA
    python benchmarks/filter.py --data DATA --pairs 150000 --batch-sizes 256 1024 4096

The weights are random, under LaBSE's vocabulary, which is LEALLA's. The pairs are real. The peer
is set up to compute the same pooler output, in fp16 on a GPU, and only encodes: llmmt's whole
command also checks, cleans and writes the corpus.
"""

import argparse
import json
import os
import random
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import torch
from tabulate import tabulate
from timing import timed
from transformers import BertConfig, BertModel

from llmmt.corpus.lines import read_lines
from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.metrics.similarity import Similarity
from llmmt.models.encoders.folder import EncoderFolder
from llmmt.runtime.hub import fetch

JPARACRAWL_PAIRS = 21_800_000
SENTENCE_TRANSFORMERS = """
import json, sys, time, torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
folder, corpus, batch_size = sys.argv[1:]
bert = Transformer(folder)
pooler = bert.auto_model.pooler.dense
dense = Dense(256, 256, init_weight=pooler.weight.data, init_bias=pooler.bias.data)
model = SentenceTransformer(modules=[bert, Pooling(256, "cls"), dense])
if torch.cuda.is_available():
    model.half()
sides = zip(*(line.rstrip("\\n").split("\\t") for line in open(corpus, newline="\\n")))
start = time.perf_counter()
vectors = [model.encode(list(x), batch_size=int(batch_size), convert_to_tensor=True) for x in sides]
cosines = torch.cosine_similarity(*vectors).tolist()
print(json.dumps([time.perf_counter() - start, cosines]))
"""


def save_lealla_shape(folder: Path) -> None:
    shape = {"hidden_size": 256, "num_hidden_layers": 24, "num_attention_heads": 8}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=501_153, intermediate_size=1024, **shape)).save_pretrained(
        folder
    )
    names = ["tokenizer.json", "tokenizer_config.json"]
    labse = fetch("sentence-transformers/LaBSE", names)
    for name in names:
        shutil.copyfile(labse / name, folder / name)


def compare(model: Path, pairs: list[Pair], batch_sizes: list[int], work: Path) -> None:
    corpus = Path(mkdtemp(dir=work)) / "corpus.tsv"
    write_pairs(corpus, pairs)
    command = [sys.executable, "-m", "llmmt", "filter", corpus, "--langs", "en-ja", "--max", "2"]
    whole, _ = timed([*command, "--encoder", model, "--out", corpus.with_name("kept.tsv")], work)
    os.environ["LLMMT_CACHE"] = mkdtemp(dir=work)
    similarity = Similarity(EncoderFolder(str(model)), "auto")
    similarity.cosines(pairs[:1])  # loads the model
    start = time.perf_counter()
    ours = similarity.cosines(pairs)
    results = {"llmmt": (whole, time.perf_counter() - start, ours)}
    for size in batch_sizes:
        peer = [sys.executable, "-c", SENTENCE_TRANSFORMERS, model, corpus, str(size)]
        whole, printed = timed(peer, work)
        results[f"sentence-transformers, batch {size}"] = (whole, *json.loads(printed))
    rows = [
        [
            name,
            whole,
            len(pairs) / s,
            JPARACRAWL_PAIRS / len(pairs) * s / 3600,
            np.abs(ours - x).max(),
        ]
        for name, (whole, s, x) in results.items()
    ]
    titles = [f"{len(pairs):,} pairs", "command, s", "pairs/s", "JParaCrawl, h", "largest gap"]
    print(tabulate(rows, titles, floatfmt=".4g"), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pairs", type=int, nargs="+", default=[10, 600])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 16, 32])
    options = parser.parse_args()
    lines = read_lines(options.data / "kyoto-wiki/train.tsv.xz")
    pairs = [Pair(*line.split("\t")[1:]) for line in lines]
    random.Random(0).shuffle(pairs)
    with TemporaryDirectory() as name:
        work = Path(name)
        save_lealla_shape(work / "model")
        for count in options.pairs:
            compare(work / "model", pairs[:count], options.batch_sizes, work)


if __name__ == "__main__":
    main()
