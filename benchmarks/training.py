"""llmmt's training beside the paper's set-up and the best stock set-ups, in one run.

    python benchmarks/training.py --shape rinna-4b                              on a GPU
    python benchmarks/training.py --data DATA --model HuggingFaceTB/SmolLM2-135M --precision bf16
    python benchmarks/training.py --data DATA --shape small-neox --ranks 2      bytes exchanged

Each set-up is a process of its own, with the same model, text, dropout, precision and global
batch. Its rate is the median of whole updates after the first two. A peer is tried at several
micro-batch sizes and shown at its best. Some peers need trl and torchao, which may lie in --peers:
`pip install --no-deps --target FOLDER trl torchao` keeps them out of everyone else's start-up.
"""

import argparse
import json
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from texts import add_data_option
from timing import importing_from, note, run_within, show
from training_inputs import Facts, prepare

from llmmt.runtime.launch import free_port, put_own_programs_on_path

HERE = Path(__file__).parent
GPUS = torch.cuda.device_count()
WARM_UP = 2
TITLES = {
    "paper": "The paper's",
    "stock": "No checkpointing",
    "stock-compiled": "That, with blocks and loss compiled",
    "stock-compiled-fp8": "That, with torchao's FP8",
    "plain": "No checkpointing and no DeepSpeed",
    "trl": "TRL, packed",
    "llmmt": "**llmmt**",
    "llmmt-fp8": "**llmmt**, FP8",
    "llmmt-zero2": "**llmmt**, ZeRO-2 under `deepspeed`",
}
SFT_SETUPS = ("paper", "trl", "llmmt")


class Run(NamedTuple):
    task: str
    setup: str
    micro_batch: int | None
    """None for llmmt, which chooses its own."""


class Timing(NamedTuple):
    rate: float
    peak: float
    first_update: float
    sent: float
    note: str


def runs_in_order(options: argparse.Namespace, facts: Facts) -> list[Run]:
    """Every set-up once, and then the peers' other sizes, so that a time limit costs the least."""
    ranked = []
    for task in options.tasks:
        for setup in options.setups:
            suits_task = setup != "trl" if task == "pretrain" else setup in SFT_SETUPS
            suits_ranks = setup != "plain" or options.ranks == 1
            if not (suits_task and suits_ranks and (facts.has_fp8 or "fp8" not in setup)):
                continue
            sizes = options.paper_micro_batches if setup == "paper" else options.peer_micro_batches
            sizes = sizes if task == "pretrain" else options.peer_micro_pairs
            for rank, size in enumerate([None] if setup.startswith("llmmt") else sizes):
                ranked.append((rank, Run(task, setup, size)))
    return [run for _, run in sorted(ranked, key=lambda entry: entry[0])]


def command(options: argparse.Namespace, facts: Facts, run: Run, work: Path) -> list[Any]:
    pretrains, is_ours = run.task == "pretrain", run.setup.startswith("llmmt")
    job = run._asdict() | {"work": work, "record": work / "record", "model": facts.model}
    job |= {"ranks": options.ranks, "bf16": options.precision == "bf16", "lean": facts.lean_peers}
    job["batch_size"] = options.rows if pretrains else options.pairs
    job["updates"] = options.updates if pretrains else options.sft_updates
    if is_ours:
        words: list[Any] = ["pretrain", "--data", work / "train", "--dev", work / "dev"]
        if not pretrains:
            words = ["sft", work / "sft.tsv", "--langs", "en-ja", "--method", run.task]
        words += ["--model", facts.model, "--out", work / "out/model"]
        words += ["--batch-size", job["batch_size"], "--max-steps", job["updates"]]
        words += ["--eval-every", job["updates"], "--precision", options.precision]
        job["words"] = list(map(str, words + ["--fp8"] * ("fp8" in run.setup)))
        job["onednn"] = not options.no_onednn
        job["saves"] = run.setup == "llmmt-zero2"  # one set-up goes to the end, as a real job does

    launcher: list[Any] = ["-m", "torch.distributed.run", f"--nproc-per-node={options.ranks}"]
    launcher.append(f"--master-port={free_port()}")
    if run.setup == "llmmt-zero2":
        launcher = ["-m", "deepspeed.launcher.runner", "--master_addr=127.0.0.1"]
        launcher.append(f"--master_port={free_port()}")
        if options.ranks != GPUS:  # given a count, it ignores CUDA_VISIBLE_DEVICES
            launcher.append(f"--num_accelerators={options.ranks}")
    elif options.ranks == 1:
        launcher = []
    script = HERE / ("training_llmmt.py" if is_ours else "training_peers.py")
    return [sys.executable, *launcher, script, json.dumps(job, default=str)]


def time_run(
    options: argparse.Namespace, facts: Facts, run: Run, work: Path, seconds: float
) -> Timing | str:
    """A set-up's figures, or why there are none."""
    needs_peers = run.setup in ("stock-compiled-fp8", "trl")
    environment = importing_from(options.peers if needs_peers else None)
    environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // options.ranks))
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    (work / "record").write_text("")
    with (work / "log").open("w") as log:
        words, started = command(options, facts, run, work), time.time()
        status = run_within(seconds, words, env=environment, stdout=log, stderr=log)
    shutil.rmtree(work / "out", ignore_errors=True)
    updates = list(map(json.loads, (work / "record").read_text().splitlines()))
    printed = (work / "log").read_text(errors="replace")
    if status or len(updates) <= WARM_UP:
        return why_not(status, printed)
    times, tokens, sent = (
        np.array([x[key] for x in updates]) for key in ("time", "tokens", "sent")
    )
    rates, last = (tokens[1:] / np.diff(times))[WARM_UP - 1 :], updates[-1]
    remark = f"micro-batch {run.micro_batch}" + ", bf16 optimizer state" * last.get("lean", False)
    if "plan" in last:
        remark = last["plan"] + f"; planned {last['planned'] / 2**30:.1f} GiB" * bool(GPUS)
    remark += f"; stopped after {len(updates)} updates" * (status is None)
    each = (sent[-1] - sent[WARM_UP - 1]) / len(rates) / options.ranks
    return Timing(
        float(np.median(rates)), last["peak"], float(times[0] - started), float(each), remark
    )


def why_not(status: int | None, printed: str) -> str:
    if status is None:
        return "out of time"
    if "out of memory" in printed:
        return "out of memory"
    for package in ("trl", "torchao", "datasets"):
        if f"No module named '{package}'" in printed:
            return f"{package} is not installed"
    note(printed[-3000:])
    return "failed"


def table(options: argparse.Namespace, facts: Facts, found: dict[Run, Timing | str]) -> None:
    rows, counts_bytes = [], options.ranks > 1 and not GPUS
    for task in options.tasks:
        paper, limit = 0.0, facts.flops_a_second / facts.flops_a_token[task]
        for setup, title in TITLES.items():
            tried = {run: x for run, x in found.items() if run[:2] == (task, setup)}
            timings = [x for x in tried.values() if isinstance(x, Timing)]
            misses = [
                f"{x} at {run.micro_batch}" if run.micro_batch else x
                for run, x in tried.items()
                if isinstance(x, str)
            ]
            if not timings:
                rows += [[task, title, *[None] * (5 + counts_bytes), "; ".join(misses)]] * bool(
                    tried
                )
                continue
            best = max(timings)
            paper = best.rate if setup == "paper" else paper
            row = [
                task,
                title,
                round(best.rate, 2 if best.rate < 100 else None),
                best.rate / paper if paper else None,
                f"{best.rate / limit:.0%}",
            ]
            row += [best.peak / 2**30, round(best.first_update)]
            row += [round(best.sent / 2**20)] * counts_bytes
            rows.append([*row, "; ".join([best.note, *misses])])
    headers = ["Task", "Set-up", "Tokens/s", "x paper", "Of limit", "Peak GiB"]
    show(rows, [*headers, "Seconds to first update", *["MiB sent"] * counts_bytes, "Notes"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add_data_option(parser)
    add("--peers", type=Path, help="a folder that holds trl and torchao")
    add("--shape", default="rinna-4b" if GPUS else "small-neox", help="of shapes.py")
    add("--model", help="a real model, in place of random weights in --shape")
    add("--precision", choices=["bf16", "fp32"], default="bf16" if GPUS else "fp32")
    add("--no-onednn", action="store_true", help="take away llmmt's faster fp32 products")
    tasks = ["pretrain", "lora", "full"]
    add("--tasks", nargs="+", choices=tasks, default=tasks)
    add("--setups", nargs="+", choices=TITLES, default=list(TITLES))
    add("--length", type=int, default=2048 if GPUS else 256, help="of a row")
    add("--rows", type=int, default=64 if GPUS else 16, help="in an update of pretraining")
    add("--pairs", type=int, default=64, help="in an update of fine-tuning")
    add("--updates", type=int, default=5, help="of pretraining")
    add("--sft-updates", type=int, default=20 if GPUS else 8)
    add("--ranks", type=int, default=max(1, GPUS))
    add("--paper-micro-batches", nargs="+", type=int, default=[8, 4] if GPUS else [2, 8])
    add("--peer-micro-batches", nargs="+", type=int, default=[2, 4] if GPUS else [2, 8])
    add("--peer-micro-pairs", nargs="+", type=int, default=[32, 16] if GPUS else [8, 32])
    add("--seconds", type=float, default=86400, help="for it all; no set-up may take over half")
    options = parser.parse_args()
    if min(options.updates, options.sft_updates) <= WARM_UP:
        parser.error(f"the first {WARM_UP} updates are not timed, so make more")
    return options


def main() -> None:
    options, found = parse_options(), {}
    deadline = time.monotonic() + options.seconds
    put_own_programs_on_path()
    with TemporaryDirectory() as folder:
        # In a process of its own, whose CUDA context then takes no memory from the set-ups.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            facts = pool.submit(prepare, options, Path(folder)).result()
        for run in runs_in_order(options, facts):
            seconds = min(deadline - time.monotonic(), options.seconds / 2)
            found[run] = time_run(options, facts, run, Path(folder), seconds)
            note(f"{run}: {found[run]}")
    print(
        f"Training {options.model or options.shape} in {options.precision} on {options.ranks} x "
        f"{facts.device}, on {'real' if options.data else 'made-up'} text. The limit is "
        f"{facts.flops_a_second / 1e12:.3g} TFLOP/s, the rate of large matrix products.\n"
    )
    table(options, facts, found)
    sys.exit(int("failed" in found.values()))


if __name__ == "__main__":
    main()
