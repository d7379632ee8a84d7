"""How the demo's training speed depends on how long idle threads spin, on an idle and a busy CPU.

    python benchmarks/threads.py [SPIN_COUNT ...]

300000 is the default of torch's OpenMP library, and 0 is OMP_WAIT_POLICY=passive. The load is the
number of other busy processes for each core.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import llmmt
from llmmt.corpus.generated import generate_pairs
from llmmt.corpus.pairs import write_pairs
from llmmt.runtime.threads import SPIN_COUNT


def prepare(work: Path) -> None:
    corpus, model = work / "pairs.tsv", work / "model"
    write_pairs(corpus, generate_pairs(3000, seed=0))
    llmmt.scratch(corpus, langs="en-ja", vocabulary=800, width=96, layers=2, out=model)
    llmmt.pack(corpus, langs="en-ja", tokenizer=str(model), length=64, out=work / "rows")


def rate(work: Path, updates: int) -> float:
    with TemporaryDirectory() as out:
        job = {"model": work / "model", "data": work / "rows", "out": Path(out) / "model"}
        return llmmt.pretrain(**job, batch_size=16, max_steps=updates).results["tokens_per_second"]


def rate_beside(loops: int, work: Path) -> float:
    with ExitStack() as stack:
        for _ in range(loops):
            loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(loop.kill)
        return rate(work, 12)


def measure(work: Path) -> None:
    rate(work, 3)
    cores = len(os.sched_getaffinity(0))
    rates = [median(rate(work, 50) for _ in range(3))]
    rates += [rate_beside(loops, work) for loops in (cores // 2, cores, 2 * cores)]
    print(f"| {os.environ['GOMP_SPINCOUNT']} | {' | '.join(f'{x:,.0f}' for x in rates)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", default=["300000", SPIN_COUNT, "0"])
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure)
        return
    with TemporaryDirectory() as work:
        prepare(Path(work))
        print("| Spin count | Idle, tokens/s | Load 0.5 | Load 1 | Load 2 |")
        print("|---|---|---|---|---|", flush=True)
        for count in options.counts:  # OpenMP reads it once, so each needs a process
            words = [sys.executable, __file__, "--measure", work]
            subprocess.run(words, env=os.environ | {"GOMP_SPINCOUNT": count}, check=True)


if __name__ == "__main__":
    main()
