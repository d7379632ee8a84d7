"""`llmmt filter` beside sentence-transformers' `encode`, at LEALLA-large's shape.

    python benchmarks/filter.py --data DATA --labse
    python benchmarks/filter.py --pairs 100000 --batch-sizes 512 2048            on a GPU

The weights are random. The vocabulary is learnt from the text, or with --labse is LaBSE's, which
LEALLA shares. The peer is set up to compute the same pooler output, in fp16 on a GPU, and only
encodes: llmmt's whole command also checks, cleans and writes the corpus. Made-up text is not
cleaned, since the rules would reject it.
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
from shapes import LEALLA_LARGE, save_padding_encoder
from texts import add_data_option, pretraining_pairs, sides
from timing import note, show, timed

from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.metrics.similarity import Similarity
from llmmt.models.encoders.folder import EncoderFolder
from llmmt.runtime.hub import fetch

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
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


def compare(model: Path, pairs: list[Pair], options: argparse.Namespace, work: Path) -> None:
    corpus = Path(mkdtemp(dir=work)) / "corpus.tsv"
    write_pairs(corpus, pairs)
    command = [sys.executable, "-m", "llmmt", "filter", corpus, "--langs", "en-ja", "--max", "2"]
    command += ["--min", "-1", "--encoder", model, "--out", corpus.with_name("kept.tsv")]
    command += [] if options.data else ["--rules", "none"]
    whole, _ = timed(command, work)
    os.environ["LLMMT_CACHE"] = mkdtemp(dir=work)
    similarity = Similarity(EncoderFolder(str(model)), "auto")
    similarity.cosines(pairs[:1])  # loads the model
    start = time.perf_counter()
    ours = similarity.cosines(pairs)
    results = {"**llmmt**": (whole, time.perf_counter() - start, ours)}
    for size in options.batch_sizes:
        note(str({name: seconds[:2] for name, seconds in results.items()}))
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
    titles = [f"Filtering {len(pairs):,} pairs", "Command, s", "Pairs/s", "JParaCrawl, h"]
    show(rows, [*titles, "Largest gap"], ".5g")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add_data_option(parser)
    parser.add_argument("--pairs", type=int, nargs="+", default=[10, 600])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 16, 32])
    parser.add_argument("--labse", action="store_true", help="download LaBSE's tokenizer")
    options = parser.parse_args()
    pairs = pretraining_pairs(options.data, None if options.data else max(30_000, *options.pairs))
    random.Random(0).shuffle(pairs)
    with TemporaryDirectory() as name:
        work = Path(name)
        save_padding_encoder(work / "model", sides(pairs[:30_000]), LEALLA_LARGE)
        for file in TOKENIZER_FILES if options.labse else ():
            shutil.copyfile(
                fetch("sentence-transformers/LaBSE", [file]) / file, work / "model" / file
            )
        for count in options.pairs:
            compare(work / "model", pairs[:count], options, work)


if __name__ == "__main__":
    main()
