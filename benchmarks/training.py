"""llmmt's training beside the paper's set-up and the best stock set-up, in one run on one device.

    python benchmarks/training.py --data DATA --shape rinna-4b                  on a GPU
    python benchmarks/training.py --data DATA --shape small-neox                on the CPU
    python benchmarks/training.py --data DATA --shape small-neox --ranks 2      bytes exchanged

Each set-up is a process of its own, on random weights and real text, with the same dropout and
the same global batch. Its rate is the median of whole updates after the first two. A peer is run
at each of --peer-micro-batches and shown at its best. The peers need trl and torchao, in --peers:
`pip install --no-deps --target FOLDER trl torchao` keeps them out of everyone else's start-up.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from tabulate import tabulate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoConfig, AutoModelForCausalLM

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus, write_pairs
from llmmt.models.folders import ModelFolder
from llmmt.models.lora import Lora
from llmmt.models.onednn import linear
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.launch import free_port, put_own_programs_on_path
from llmmt.stages.llm.model import size_of
from llmmt.tokens.tokenizer import write_byte_bpe

NEOX = {"model_type": "gpt_neox", "rotary_pct": 1.0, "use_parallel_residual": False}
NEOX |= {"tie_word_embeddings": False, "attention_dropout": 0.1, "hidden_dropout": 0.1}
LLAMA = {"model_type": "llama", "tie_word_embeddings": True}
SIZES = ["num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"]
SHAPES = {
    "rinna-4b": (NEOX, (36, 2816, 22, 11264), 65536),
    "llama-1b": (LLAMA | {"num_key_value_heads": 8}, (16, 2048, 32, 8192), 128256),
    "small-neox": (NEOX, (4, 256, 2, 1024), 8192),
    "small-llama": (LLAMA | {"num_key_value_heads": 2}, (4, 256, 4, 1024), 8192),
}
SFT_FILES = [
    "wmt20/newsdev2020-enja.en wmt20/newsdev2020-enja.ja",
    "wmt20/newstest2020-enja.en wmt20/newstest2020-enja.ja",
    "wmt20/newstest2020-jaen.en wmt20/newstest2020-jaen.ja",
    "flores200_dataset/dev/eng_Latn.dev flores200_dataset/dev/jpn_Jpan.dev",
    "flores200_dataset/devtest/eng_Latn.devtest flores200_dataset/devtest/jpn_Jpan.devtest",
]
ON_GPU = torch.cuda.is_available()
WARM_UP = 2


class Timing(NamedTuple):
    rate: float
    peak: float
    first_update: float
    exchanged: float
    note: str


def prepare(options: argparse.Namespace, work: Path) -> None:
    langs, data = Langs("en", "ja"), options.data
    kyoto = Corpus((data / "kyoto-wiki/train.tsv.xz",), langs, (2, 3))
    pairs = list(islice(kyoto.pairs(), 150_000 if ON_GPU else 20_000))
    corpora = [Corpus(tuple(data / name for name in x.split()), langs) for x in SFT_FILES]
    tuning = [pair for corpus in corpora for pair in corpus.pairs()]
    for name, part in {"train": pairs, "sft": tuning, "dev": pairs[:2]}.items():
        write_pairs(work / f"{name}.tsv", part)
    family, sizes, vocabulary = SHAPES[options.shape]
    (work / "model").mkdir()
    write_byte_bpe(work / "model", (side for p in pairs + tuning for side in p), vocabulary)
    settings = family | dict(zip(SIZES, sizes, strict=True)) | {"vocab_size": vocabulary}
    config = AutoConfig.for_model(**settings, bos_token_id=0, eos_token_id=1)
    with default_device():
        model = AutoModelForCausalLM.from_config(
            config, dtype=compute_dtype("auto", default_device())
        )
    model.save_pretrained(work / "model")
    del model
    torch.cuda.empty_cache()
    for name in ("train", "dev"):
        packing = {"langs": langs, "tokenizer": work / "model", "length": options.length}
        llmmt.pack(work / f"{name}.tsv", out=work / name, **packing)


def product_rate() -> float:
    """The device's sustained floating-point operations a second, on large matrices."""
    device, size = default_device(), 8192 if ON_GPU else 1536
    matrix = torch.randn(size, size, device=device).to(compute_dtype("auto", device))
    for repeats in (5, 200 if ON_GPU else 20):
        started = time.perf_counter()
        for _ in range(repeats):
            product = linear(matrix, matrix)
        product.sum().item()
    return repeats * 2 * size**3 / (time.perf_counter() - started)


def launch(words: list[Any], ranks: int, peers: Path | None) -> tuple[float, np.ndarray, str]:
    """Run a script. Returns its start, loopback bytes over time, and its error if it failed."""
    launcher = ["torchrun", f"--nproc-per-node={ranks}", f"--master-port={free_port()}"]
    environment = os.environ | {
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // (ranks or 1)))
    }
    environment |= {"GLOO_SOCKET_IFNAME": "lo"} | ({"PYTHONPATH": str(peers)} if peers else {})
    with TemporaryDirectory() as folder, (Path(folder) / "log").open("w+") as log:
        started, traffic = time.time(), []
        command = [*(launcher if ranks else [sys.executable]), *map(str, words)]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            traffic.append((time.time(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent))
            time.sleep(0.05)
        log.seek(0)
        text = log.read()
    if not process.returncode:
        return started, np.array(traffic), ""
    if "out of memory" not in text:
        print(text[-3000:], file=sys.stderr)
    return started, np.array(traffic), "out of memory" if "out of memory" in text else "failed"


def summarise(record: dict[str, Any], started: float, traffic: np.ndarray, note: str) -> Timing:
    times, tokens = np.array(record["times"]), np.array(record["tokens"])
    rates = (tokens[1:] / np.diff(times))[WARM_UP - 1 :]
    sent = np.diff(np.interp(times[[WARM_UP - 1, -1]], *traffic.T))[0] / len(rates)
    return Timing(float(np.median(rates)), record["peak"], times[0] - started, sent, note)


def time_llmmt(options: argparse.Namespace, work: Path, task: str, fp8: bool) -> Timing | str:
    out = work / f"llmmt-{task}-{fp8}"
    words: list[Any] = ["pretrain", "--data", work / "train", "--dev", work / "dev"]
    words += ["--batch-size", options.rows]
    if task != "pretrain":
        words = ["sft", work / "sft.tsv", "--langs", "en-ja", "--method", task]
        words += ["--dev", work / "dev.tsv"]
    words += ["--model", work / "model", "--max-steps", options.updates, "--out", out]
    ranks = options.ranks if options.ranks > 1 else 0  # on one device it needs no launcher
    started, traffic, error = launch(
        ["-m", "llmmt", *words, *["--fp8"] * fp8], ranks, options.peers if fp8 else None
    )
    if error:
        return error
    details = json.loads((out / "manifest.json").read_text())["results"]["details"]
    events = EventAccumulator(str(out / "logs")).Reload().Scalars("train/tokens")
    record = {"times": [event.wall_time for event in events], "peak": details["peak_memory"]}
    record["tokens"] = [event.value for event in events]
    plan = details["plan"]
    note = f"micro-batch {plan['micro_batch']}, {plan['recompute']} blocks recomputed"
    note += f", planned {details['planned_memory'] / 2**30:.1f} GiB" if ON_GPU else ""
    return summarise(record, started, traffic, note)


def time_peer(options: argparse.Namespace, work: Path, task: str, setup: str) -> Timing | str:
    found: list[Timing | str] = []
    for size in options.peer_micro_batches if task == "pretrain" else options.peer_micro_pairs:
        job = {"task": task, "setup": setup, "micro_batch": size, "work": str(work)}
        job |= {key: getattr(options, key) for key in ("rows", "updates", "ranks", "lean_peers")}
        script = Path(__file__).with_name("training_peers.py")
        peers = options.peers if "fp8" in setup or "trl" in setup else None
        started, traffic, error = launch([script, json.dumps(job)], options.ranks, peers)
        record = {} if error else json.loads((work / "peer.json").read_text())
        found.append(error or summarise(record, started, traffic, f"micro-batch {size}"))
    return max((x for x in found if isinstance(x, Timing)), default=found[0])


def compare(options: argparse.Namespace, work: Path, task: str, flops_a_second: float) -> str:
    fp8 = ON_GPU and task == "pretrain" and torch.cuda.get_device_capability() >= (8, 9)
    stock = ["stock", "stock, compiled", *["stock, compiled, fp8"] * fp8]
    peers = ["paper", *(stock if task == "pretrain" else ["trl, packed"])]
    found = {
        name: time_peer(options, work, task, name) for name in peers if name not in options.skip
    }
    found["llmmt"] = time_llmmt(options, work, task, fp8=False)
    if fp8:
        found["llmmt, fp8"] = time_llmmt(options, work, task, fp8=True)
    shape = size_of(ModelFolder(str(work / "model")), Lora(16, 32, 0) if task == "lora" else None)
    limit = flops_a_second / shape.flops(options.length if task == "pretrain" else 100)
    paper = found["paper"].rate if isinstance(found.get("paper"), Timing) else np.nan
    rows = [
        [name, x]
        if isinstance(x, str)
        else [
            name,
            f"{x.rate:,.0f}",
            f"{x.rate / paper:.2f}",
            f"{x.rate / limit:.0%}",
            f"{x.peak / 2**30:.2f}",
            f"{x.first_update:.0f}",
            f"{x.exchanged / options.ranks / 2**20:.0f}"
            if options.ranks > 1 and not ON_GPU
            else "",
            x.note,
        ]
        for name, x in found.items()
    ]
    headers = ["tokens/s", "x paper", "of limit", "peak GiB", "s to first", "MiB sent", ""]
    return tabulate(rows, [f"{options.shape} {task}", *headers], disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="rinna-4b" if ON_GPU else "small-neox")
    parser.add_argument("--tasks", nargs="+", default=["pretrain", "lora", "full"])
    parser.add_argument("--skip", nargs="+", default=[], help="names of set-ups")
    parser.add_argument("--length", type=int, default=2048 if ON_GPU else 256)
    parser.add_argument("--rows", type=int, default=32 if ON_GPU else 16, help="in an update")
    parser.add_argument("--updates", type=int, default=8)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--peer-micro-batches", nargs="+", type=int, default=[2, 8])
    parser.add_argument("--peer-micro-pairs", nargs="+", type=int, default=[8, 32])
    parser.add_argument(
        "--lean-peers", action="store_true", help="bf16 optimizer state, to fit 80 GB"
    )
    options = parser.parse_args()
    put_own_programs_on_path()
    with TemporaryDirectory() as folder:
        prepare(options, Path(folder))
        rate = product_rate() * (options.ranks if ON_GPU else 1)
        print(f"Matrix products: {rate / 1e12:.3g} TFLOP/s on {default_device()}\n")
        for task in options.tasks:
            print(compare(options, Path(folder), task, rate), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
