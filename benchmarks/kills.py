"""Kill a whole recipe again and again, and compare what it ends with to an unbroken run.

    python benchmarks/kills.py --kills 50 [key=value ...]

The recipe is the demo, made smaller, with dropout, LoRA and a Transformer. Each kill is SIGKILL to
every process, a seeded time after the run is first seen to change its folder.
"""

import argparse
import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

SMALLER = [
    "filter.encoder=none",
    "scratch={vocabulary: 500, width: 32, layers: 2, dropout: 0.1}",
    "pretrain={batch_size: 16, max_steps: 500, learning_rate: 3e-3, save_every: 3}",
    "sft={batch_size: 32, max_steps: 100, eval_every: 20, save_every: 2, learning_rate: 3e-3}",
    "nmt_vocabulary.vocabulary_size=600",
    "nmt_train={size: tiny, width: 32, max_steps: 150, batch_size: 64, save_every: 2, average: 2}",
    "systems={mono: {sft: {method: full}}, lora: {}, nmt: {kind: transformer, directions: en-ja}}",
    "evaluate={metrics: chrf, resamples: 100, length_ratio: 1}",
]
COMPARED = ("*.safetensors", "*.npy", "*.tsv", "*.txt", "*.csv")


def start(out: Path, overrides: list[str]) -> psutil.Popen:
    words = [sys.executable, "-m", "llmmt", "run", "demo", *SMALLER, *overrides, "--out", out]
    with out.with_suffix(".log").open("w") as log:
        return psutil.Popen(words, stdout=log, stderr=log)


def finish(process: psutil.Popen, out: Path) -> None:
    if process.wait():
        raise SystemExit(out.with_suffix(".log").read_text()[-3000:])


def progress_marks(out: Path) -> set[str]:
    """What only real progress adds: finished outputs and checkpoints."""
    return {
        f"{folder}/{name}"
        for folder, folders, files in os.walk(out)
        for name in folders + files
        if name.startswith("step-") or (name.endswith("manifest.json") and ".partial" not in folder)
    }


def where(out: Path) -> str:
    busy = [path.parent.name for path in out.rglob("*.partial")]
    return f"{busy[0] if busy else 'between steps'}{', mid-save' * any(out.rglob('unfinished'))}"


def contents(out: Path) -> dict[Path, bytes]:
    return {x.relative_to(out): x.read_bytes() for kind in COMPARED for x in out.rglob(kind)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=50)
    options, rng, moments = parser.parse_args(), random.Random(0), Counter[str]()
    with TemporaryDirectory() as work:
        unbroken, broken = Path(work) / "unbroken", Path(work) / "broken"
        started = time.perf_counter()
        finish(start(unbroken, options.overrides), unbroken)
        longest = (time.perf_counter() - started) / options.kills
        while moments.total() < options.kills:
            before, process = progress_marks(broken), start(broken, options.overrides)
            while process.poll() is None and progress_marks(broken) <= before:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, longest))
            if process.poll() is not None:
                finish(process, broken)
                break
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
            moments[where(broken)] += 1
        finish(start(broken, options.overrides), broken)
        expected, found = contents(unbroken), contents(broken)
    differing = [name for name in expected | found if expected.get(name) != found.get(name)]
    print(f"{moments.total()} kills: {dict(moments)}")
    print(f"{len(expected)} files compared; differing: {list(map(str, differing))}")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
