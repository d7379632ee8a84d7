"""Decoding: llmmt's engine beside `generate`, `generate_batch`, CTranslate2 and vLLM.

    python benchmarks/translate.py --data DATA --model HuggingFaceTB/SmolLM2-135M --vllm PYTHON
    python benchmarks/translate.py --shape rinna-4b                            on a GPU

All sides get the same prompts, stop tokens and length limits, sorted by length, and are warmed up
on other sentences. Peers are reported at each batch size; for beam search that counts sentences.
`generate_batch` has no beam search. With --shape the weights are random, and each output stops at
its reference's length, which no side may use for sorting.
"""

import argparse
import gc
import json
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch
import translate_peers as peers
from known_lengths import stopping_at
from shapes import CAUSAL_SHAPES
from texts import add_data_option, pretraining_pairs, sides, wmt22_pairs
from timing import do_without_onednn, note, show
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig
from translate_peers import Run, Task

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.causal.choice import causal_decoder
from llmmt.decode.search import Request, Search
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.tokenizer import Tokenizer, write_byte_bpe

Side = Callable[[], AbstractContextManager[Run]]
PEERS = ("generate", "generate_batch", "ctranslate2", "vllm")
POSITIONS = 2048
WARM_UP_SENTENCES, WARM_UP_TOKENS = 2, 4

STOCK_COMMAND = """
import sys, transformers as t
tokenizer = t.AutoTokenizer.from_pretrained(sys.argv[1])
model = t.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=sys.argv[2]).to(sys.argv[3])
model.generate(**tokenizer("Hello.", return_tensors="pt").to(model.device), max_new_tokens=1)
"""


def ours(engine: Any, task: Task) -> Run:
    search = Search(task.beam)
    return lambda requests: [x.ids for (x,) in engine.decode(requests, search, task.stops, int)]


def peer_sides(options: argparse.Namespace, model: Any, task: Task, work: Path) -> dict[str, Side]:
    """By name, in the order of --peers."""
    sizes = options.batch_sizes if task.beam == 1 else options.beam_batch_sizes
    found: dict[str, dict[str, Side]] = {name: {} for name in PEERS}
    for size in sizes:
        found["generate"][f"generate, {size} a batch"] = partial(peers.generate, model, task, size)
    for size in options.continuous_sizes if task.beam == 1 else ():
        side = partial(peers.generate_batch, model, task, size)
        found["generate_batch"][f"generate_batch, {size} at once"] = side
    if "ctranslate2" in options.peers and find_spec("ctranslate2") and not task.lengths:
        for weights in options.ctranslate2:
            out = work / weights
            llmmt.export(model=options.model, format="ctranslate2", weights=weights, out=out)
            for size in options.ctranslate2_sizes or sizes:
                side = partial(peers.ctranslate2, out, task, size)
                found["ctranslate2"][f"CTranslate2 {weights}, {size} a batch"] = side
    if options.vllm:
        size = max(sizes) if task.beam > 1 else None
        side = partial(peers.vllm, options.vllm, vllm_settings(options, model, work), task, size)
        found["vllm"]["vLLM"] = side
    return {name: side for peer in options.peers for name, side in found[peer].items()}


def vllm_settings(options: argparse.Namespace, model: Any, work: Path) -> dict[str, Any]:
    settings = {"model": options.model, "dtype": str(model.dtype).removeprefix("torch.")}
    if options.shape:
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(work / "shape")
        settings |= {"model": str(work / "shape"), "load_format": "dummy"}
    if model.device.type == "cuda":  # this process holds its own copy of the model
        settings["gpu_memory_utilization"] = 0.75
    else:  # blocks of 128 tokens, the default, are longer than what prompts or beams share
        settings |= {"block_size": 32, "kv_cache_memory_bytes": 2 << 30}
    return (
        settings | {"max_model_len": POSITIONS, "enable_prefix_caching": True} | options.vllm_json
    )


def start_up(options: argparse.Namespace, model: Any) -> None:
    """A new process, from its start to its first output."""
    dtype = str(model.dtype).removeprefix("torch.")
    flags = ["--model", options.model, "--langs", options.langs, "--precision", options.precision]
    commands = {
        "llmmt": ["-m", "llmmt", "translate", *flags],
        "generate": ["-c", STOCK_COMMAND, options.model, dtype, str(model.device)],
    }
    for name, words in commands.items():
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], input=b"Hello.\n", capture_output=True, check=True)
        print(f"Start-up of {name}: {time.perf_counter() - start:.1f} s.")


def cpu_time() -> float:
    """Of this process and of vLLM's."""
    children = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + sum(times.user + times.system for times in children)


@contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def stop(*unused: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def compare(
    named: dict[str, Side], requests: list[Request], warm_up: list[Request], options: Any
) -> None:
    requests = sorted(requests, key=lambda request: -len(request.prompt))
    clock = cpu_time if options.cpu_time else time.perf_counter
    seconds, outputs, stopped = {}, {}, []
    for name, side in named.items():
        try:
            with side() as run:
                if warm_up:
                    run(warm_up)
                start = clock()
                with time_limit(options.seconds):
                    outputs[name] = run(requests)
                seconds[name] = clock() - start
            note(f"{name}: {len(requests) / seconds[name]:.2f} sentences/s")
        except TimeoutError:
            stopped.append(f"{name} was stopped after {options.seconds} s.")
        except torch.OutOfMemoryError:
            stopped.append(f"{name} ran out of memory.")
        except Exception as error:  # `generate_batch`, for one, does not run every architecture
            if name == "llmmt":
                raise
            stopped.append(f"{name} failed: {error!r}")
        gc.collect()
        torch.cuda.empty_cache()
    stock = [name for name in seconds if name.startswith("generate,")]
    if best := min(stock, key=seconds.__getitem__, default=next(iter(seconds), None)):
        rows = [
            [
                name,
                taken,
                len(requests) / taken,
                seconds[best] / taken,
                sum(a == b for a, b in zip(outputs[name], outputs[best], strict=True)),
            ]
            for name, taken in seconds.items()
        ]
        title = f"{len(requests):,} sentences, {sum(map(len, outputs[best])):,} tokens written"
        ratio = "x best `generate`" if stock else f"x {best}"
        show(rows, [title, "Seconds", "Sentences/s", ratio, "Same outputs"])
    print("".join(f"{line}\n\n" for line in stopped), end="", flush=True)


def parse_options() -> argparse.Namespace:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_data_option(parser)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--langs", default="en-ja", choices=["en-ja", "ja-en"])
    parser.add_argument("--beams", type=int, nargs="+", default=[1, 4], help="1 is greedy")
    parser.add_argument("--sentences", type=int, default=2048 if gpu else 96)
    parser.add_argument("--beam-sentences", type=int, help="by default, a quarter as many")
    parser.add_argument("--few", type=int, default=10, help="sentences to time first; 0 for none")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    sizes = partial(parser.add_argument, type=int, nargs="+", metavar="N")
    sizes("--batch-sizes", default=[128, 256, 512] if gpu else [8, 16, 32])
    sizes("--beam-batch-sizes", default=[32, 64] if gpu else [2, 4, 8])
    sizes("--continuous-sizes", default=[256, 1024] if gpu else [8, 16], help="generate_batch's")
    sizes("--ctranslate2-sizes", help="by default, those of generate")
    parser.add_argument(
        "--shape", choices=CAUSAL_SHAPES, help="random weights, in place of --model"
    )
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16" if gpu else "fp32")
    parser.add_argument("--no-onednn", action="store_true", help="the peers' fp32 products")
    parser.add_argument("--reference-lengths", action="store_true", help="with real weights too")
    parser.add_argument("--ctranslate2", nargs="*", default=["fp32", "int8"], metavar="WEIGHTS")
    parser.add_argument("--vllm", type=Path, metavar="PYTHON", help="an interpreter that has vLLM")
    parser.add_argument("--vllm-json", type=json.loads, default={}, help="more arguments of LLM")
    parser.add_argument("--seconds", type=int, default=0, help="stop a side after so long")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    return parser.parse_args()


def random_model(options: argparse.Namespace, dtype: Any, folder: Path) -> tuple[Any, Tokenizer]:
    shape = CAUSAL_SHAPES[options.shape]
    folder.mkdir()
    texts = sides(pretraining_pairs(options.data, 30_000))
    tokenizer = write_byte_bpe(folder, texts, shape["vocab_size"])
    with default_device():
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**shape), dtype=dtype)
    return model.eval(), tokenizer


def main(options: argparse.Namespace, work: Path) -> None:
    if options.no_onednn:
        do_without_onednn()
    langs, device = Langs.parse(options.langs), default_device()
    pairs = wmt22_pairs(options.data, langs)
    pairs = random.Random(0).sample(pairs, min(options.sentences + WARM_UP_SENTENCES, len(pairs)))

    dtype, prompts = compute_dtype(options.precision, device), None
    if options.shape:
        model, tokenizer = random_model(options, dtype, work / "shape")
    else:
        folder = ModelFolder(options.model)
        model, tokenizer = load_causal_lm(folder, dtype, device), folder.tokenizer
        prompts = Prompts.load(folder.path)
        if options.few:
            start_up(options, model)
    model.generation_config = GenerationConfig()
    # On a CPU the engine lays its model's weights out anew, which the peers must not inherit.
    own_model = deepcopy(model) if device.type == "cpu" else model
    backend = CausalBackend(partial(causal_decoder, own_model), tokenizer, prompts, POSITIONS)
    requests = backend.requests([pair.source for pair in pairs], TranslationOptions(langs))
    warm_up = [each._replace(limit=WARM_UP_TOKENS) for each in requests[-WARM_UP_SENTENCES:]]
    requests, pairs = requests[:-WARM_UP_SENTENCES], pairs[:-WARM_UP_SENTENCES]

    engine, stops, lengths = backend.decoder(), backend.stops(TranslationOptions(langs)), {}
    if options.shape or options.reference_lengths:
        print("Each output stops at its reference's length.\n")
        references, stops = tokenizer.encode([pair.target for pair in pairs]), frozenset()
        for request, reference in zip(requests, references, strict=True):
            lengths[tuple(request.prompt)] = min(len(reference) + 1, request.limit)
        lengths |= {tuple(request.prompt): request.limit for request in warm_up}
        engine.new_strategy = stopping_at(lengths)

    for beam in options.beams:
        task, search = Task(beam, stops, lengths), f"Beam {beam}" if beam > 1 else "Greedy decoding"
        own = {"llmmt": partial(nullcontext, ours(engine, task))}
        print(
            f"{search} with {options.shape or options.model} in {options.precision} on {device}.\n"
        )
        if options.few and beam == 1:
            print("The first table is of a cold start.\n")
            stock = {
                f"generate, {size} a batch": partial(peers.generate, model, task, size)
                for size in (-(-options.few // 2), options.few)
            }
            for _ in range(2):
                compare(own | stock, requests[: options.few], [], options)
        count = options.beam_sentences or -(-len(requests) // 4) if beam > 1 else len(requests)
        compare(own | peer_sides(options, model, task, work), requests[:count], warm_up, options)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(parse_options(), Path(scratch))
