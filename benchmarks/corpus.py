"""Packing beside `datasets.map`, and reading, cleaning and packing at scale.

    python benchmarks/corpus.py --data DATA peer --tokenizer EleutherAI/pythia-70m
    python benchmarks/corpus.py --data DATA scale --pairs 2000000 20000000

Every figure is for a whole process, and memory is the peak of it and its children together.
`scale` repeats the Tanaka pairs, each time with another number on both sides.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from small_corpora import read, tanaka
from tabulate import tabulate

from llmmt.corpus.pairs import Pair, write_pairs
from llmmt.runtime.iteration import batched
from llmmt.tokens.tokenizer import load_tokenizer, write_byte_bpe

# The usual recipe, as in transformers' run_clm.py, with a shuffle.
DATASETS = """
import csv, sys, datasets, transformers
from itertools import chain
corpus, name, work, processes = sys.argv[1:]
tokenizer, spread = transformers.AutoTokenizer.from_pretrained(name), int(processes) or None
def tokenize(batch):
    texts = [f"{a}\\n{b}{tokenizer.eos_token}" for a, b in zip(batch["a"], batch["b"])]
    return {"input_ids": tokenizer(texts, return_attention_mask=False).input_ids}
def group(batch):
    ids = list(chain(*batch["input_ids"]))
    return {"input_ids": [ids[n : n + 2048] for n in range(0, len(ids) - 2047, 2048)]}
data = datasets.Dataset.from_csv(
    corpus, sep="\\t", names=["a", "b"], quoting=csv.QUOTE_NONE, na_filter=False, cache_dir=work
).shuffle(seed=1)
data = data.map(tokenize, batched=True, remove_columns=["a", "b"], num_proc=spread)
data.map(group, batched=True, num_proc=spread)
"""
LLMMT = [sys.executable, "-m", "llmmt"]


def measure(words: list[Any]) -> tuple[float, float]:
    """Seconds, and peak resident MiB."""
    started, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(list(map(str, words)), **quiet)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"This failed: {words}")
    return time.perf_counter() - started, peak / 2**20


def beside_datasets(options: argparse.Namespace, work: Path) -> list[list[Any]]:
    kyoto, rows = read(options.data, "kyoto-wiki/train.tsv.xz", columns=(2, 3)), []
    for count in options.pairs or [1000, 150_000]:
        pairs, corpus = list(islice(cycle(kyoto), count)), work / f"{count}.tsv"
        write_pairs(corpus, pairs)
        packing = ["--langs", "en-ja", "--tokenizer", options.tokenizer]
        found = {
            "llmmt pack": measure([*LLMMT, "pack", corpus, *packing, "--out", work / f"{count}"])
        }
        for processes in (0, os.cpu_count()):
            arguments = [corpus, options.tokenizer, work / f"{count}-{processes}", processes]
            name = f"datasets.map, num_proc={processes or None}"
            found[name] = measure([sys.executable, "-c", DATASETS, *arguments])
        tokenizer, texts = load_tokenizer(options.tokenizer), list(map("\n".join, pairs))
        started = time.perf_counter()
        for block in batched(texts, 8192):
            tokenizer.encode(block)
        found["the tokenizer alone, in memory"] = time.perf_counter() - started, float("nan")
        rows += [
            [count, name, seconds, count / seconds, peak] for name, (seconds, peak) in found.items()
        ]
    return rows


def at_scale(options: argparse.Namespace, work: Path) -> list[list[Any]]:
    real, rows = tanaka(options.data, "train", ".gz"), []
    write_byte_bpe(work, (side for pair in real for side in pair), 16000)
    for count in options.pairs or [2_000_000, 20_000_000]:
        numbered = zip(range(count), cycle(real))
        corpus, kept = work / "corpus.tsv", work / "kept.tsv"
        write_pairs(corpus, (Pair(*(f"{x} {n // len(real)}" for x in p)) for n, p in numbered))
        for name, words in {
            "read": ["data", "cat", corpus],
            "clean": ["filter", corpus, "--encoder", "none", "--out", kept],
            "pack": ["pack", kept, "--tokenizer", work, "--layout", "mix", "--out", work / "rows"],
        }.items():
            seconds, peak = measure([*LLMMT, *words, "--langs", "en-ja"])
            rows.append([count, name, seconds, count / seconds, peak])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["peer", "scale"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--pairs", type=int, nargs="+")
    options = parser.parse_args()
    with TemporaryDirectory() as work:
        rows = (beside_datasets if options.what == "peer" else at_scale)(options, Path(work))
    headers = ["pairs", "", "seconds", "pairs/s", "peak MiB"]
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ",.0f", ",.0f"), intfmt=","))


if __name__ == "__main__":
    main()
