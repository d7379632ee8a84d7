"""How long saving holds training up, on a disk slowed to a given speed.

    python benchmarks/saving.py [--megabytes 500] [--no-spare-memory]

Each fsync sleeps until its file could have been written at that speed. The stall is the time
between the update that saves and the next.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import llmmt
from llmmt.corpus.generated import generate_pairs
from llmmt.corpus.pairs import write_pairs
from llmmt.train.worker import Worker

SNAPSHOT_AT, CHECKPOINT_AT, UPDATES = 4, 6, 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=500, help="written each second")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=10)
    parser.add_argument("--no-spare-memory", action="store_true", help="as on a full host")
    options, starts, ends = parser.parse_args(), list[float](), list[float]()
    learn = Worker.learn

    def slow_fsync(descriptor: int) -> None:
        time.sleep(os.fstat(descriptor).st_size / (options.megabytes * 1e6))

    def timed_learn(*arguments, **named):  # type: ignore[no-untyped-def]
        starts.append(time.perf_counter())
        result = learn(*arguments, **named)
        ends.append(time.perf_counter())
        return result

    if options.no_spare_memory:
        patch("llmmt.train.saving.writer.available_host_memory", lambda: 0).start()
        patch("llmmt.train.saving.shards._FILE_BYTES", 2**26).start()  # as small a share as at 4B
    with TemporaryDirectory() as name:
        corpus, model, rows, out = (Path(name) / x for x in ("pairs.tsv", "model", "rows", "out"))
        write_pairs(corpus, generate_pairs(50, seed=0))
        shape = {"width": options.width, "layers": options.layers}
        llmmt.scratch(corpus, langs="en-ja", vocabulary=400, out=model, **shape)
        llmmt.pack(corpus, langs="en-ja", tokenizer=str(model), length=32, out=rows)
        job = {"model": model, "data": rows, "out": out, "batch_size": 1, "max_steps": UPDATES}
        with patch("os.fsync", slow_fsync), patch.object(Worker, "learn", timed_learn):
            llmmt.pretrain(**job, save_every=CHECKPOINT_AT, snapshot_every=SNAPSHOT_AT)
        size = sum(file.stat().st_size for file in model.glob("*.safetensors")) / 1e9
    print("| Saved | GB | Stall, s | Update before, s | Update after, s |\n|---|---|---|---|---|")
    for what, gigabytes, n in (
        ("model", size, SNAPSHOT_AT),
        ("checkpoint", 3 * size, CHECKPOINT_AT),
    ):
        times = (starts[n] - ends[n - 1], ends[2] - starts[2], ends[n] - starts[n])
        print(f"| {what} | {gigabytes:.2f} | {' | '.join(f'{x:.2f}' for x in times)} |")


if __name__ == "__main__":
    main()
