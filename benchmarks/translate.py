"""Greedy decoding: llmmt's engine beside transformers' `generate` and CTranslate2.

    python benchmarks/translate.py --data DATA --model HuggingFaceTB/SmolLM2-135M
    python benchmarks/translate.py --shape rinna-4b                            on a GPU

All sides get the same prompts, stop tokens and length limits. `generate` gets sorted input and
is reported at each batch size. With --shape the weights are random, and each output stops at its
reference's length, which no side may use for sorting.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from known_lengths import Lengths, StoppedEngine
from shapes import CAUSAL_SHAPES
from texts import add_data_option, pretraining_pairs, sides, wmt22_pairs
from timing import do_without_onednn, note, show
from torch.nn.attention import sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.causal.choice import causal_decoder
from llmmt.decode.causal.ct2 import CausalCTranslate2
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.causal.trial import decoding_path
from llmmt.decode.search import Decoder, Request, Search, cut
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.iteration import batched
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.tokenizer import Tokenizer, write_byte_bpe

Run = Callable[[list[Request]], list[list[int]]]

STOCK_COMMAND = """
import sys, transformers as t
tokenizer = t.AutoTokenizer.from_pretrained(sys.argv[1])
model = t.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=sys.argv[2]).to(sys.argv[3])
model.generate(**tokenizer("Hello.", return_tensors="pt").to(model.device), max_new_tokens=1)
"""


def stock(model: Any, size: int, stops: frozenset[int], lengths: Lengths) -> Run:
    @sdpa_kernel(ANY_SHAPE_KERNELS)  # as llmmt does: cuDNN would plan anew for every shape
    def generate(batch: list[Request]) -> list[list[int]]:
        width = max(len(request.prompt) for request in batch)
        rows = [[-1] * (width - len(request.prompt)) + request.prompt for request in batch]
        ids = torch.tensor(rows, device=model.device)
        limits = [lengths.get(tuple(request.prompt), request.limit) for request in batch]
        ends = width + torch.tensor(limits, device=model.device)
        output = model.generate(
            input_ids=ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=max(limits),
            eos_token_id=sorted(stops) or None,
            pad_token_id=0,
            stopping_criteria=[lambda so_far, scores, **_: so_far.shape[1] >= ends],
        )
        return [cut(*row, stops) for row in zip(output[:, width:].tolist(), limits, strict=True)]

    return lambda requests: [row for batch in batched(requests, size) for row in generate(batch)]


def ours(decoder: Decoder, stops: frozenset[int]) -> Run:
    return lambda requests: [best.ids for (best,) in decoder.decode(requests, Search(), stops, int)]


def engine_stopping_at(model: Any, lengths: Lengths) -> CausalEngine:
    path = decoding_path(model)
    return StoppedEngine(model, None, path.triton, path.cuda_graphs, lengths=lengths)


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


def compare(runs: dict[str, Run], requests: list[Request], clock: Callable[[], float]) -> None:
    requests = sorted(requests, key=lambda request: -len(request.prompt))
    seconds, outputs = {}, {}
    for name, run in runs.items():
        try:
            start = clock()
            outputs[name] = run(requests)
            seconds[name] = clock() - start
            note(f"{name}: {len(requests) / seconds[name]:.2f} sentences/s")
        except torch.OutOfMemoryError:
            print(f"Out of memory: {name}.")
    best = min((name for name in seconds if name.startswith("generate")), key=seconds.__getitem__)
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
    show(rows, [title, "Seconds", "Sentences/s", "x best `generate`", "Same outputs"])


def parse_options() -> argparse.Namespace:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_data_option(parser)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--langs", default="en-ja", choices=["en-ja", "ja-en"])
    parser.add_argument("--sentences", type=int, default=2048 if gpu else 96)
    parser.add_argument("--few", type=int, default=10, help="sentences to time first; 0 for none")
    sizes = [128, 256, 512] if gpu else [16, 32, 64]
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=sizes)
    parser.add_argument(
        "--shape", choices=CAUSAL_SHAPES, help="random weights, in place of --model"
    )
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16" if gpu else "fp32")
    parser.add_argument("--no-onednn", action="store_true", help="the peers' fp32 products")
    parser.add_argument("--reference-lengths", action="store_true", help="with real weights too")
    parser.add_argument("--ctranslate2", nargs="*", default=["fp32", "int8"], metavar="WEIGHTS")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    return parser.parse_args()


def random_model(options: argparse.Namespace, dtype: torch.dtype) -> tuple[Any, Tokenizer]:
    shape = CAUSAL_SHAPES[options.shape]
    with TemporaryDirectory() as folder:
        texts = sides(pretraining_pairs(options.data, 30_000))
        tokenizer = write_byte_bpe(Path(folder), texts, shape["vocab_size"])
    with default_device():
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**shape), dtype=dtype)
    return model.eval(), tokenizer


def main() -> None:
    options = parse_options()
    if options.no_onednn:
        do_without_onednn()
    langs, device = Langs.parse(options.langs), default_device()
    pairs = wmt22_pairs(options.data, langs)
    pairs = random.Random(0).sample(pairs, min(options.sentences, len(pairs)))

    dtype, prompts = compute_dtype(options.precision, device), None
    if options.shape:
        model, tokenizer = random_model(options, dtype)
    else:
        folder = ModelFolder(options.model)
        model, tokenizer = load_causal_lm(folder, dtype, device), folder.tokenizer
        prompts = Prompts.load(folder.path)
        start_up(options, model)
    model.generation_config = GenerationConfig()
    backend = CausalBackend(lambda: causal_decoder(model), tokenizer, prompts, 2048)
    requests = backend.requests([pair.source for pair in pairs], TranslationOptions(langs))

    engine, stops, lengths = causal_decoder(model), backend.stops(TranslationOptions(langs)), {}
    if options.shape or options.reference_lengths:
        print("Each output stops at its reference's length.")
        references = tokenizer.encode([pair.target for pair in pairs])
        for request, reference in zip(requests, references, strict=True):
            lengths[tuple(request.prompt)] = min(len(reference) + 1, request.limit)
        engine, stops = engine_stopping_at(model, lengths), frozenset()

    runs = {"llmmt": ours(engine, stops)}
    for weights in options.ctranslate2 if find_spec("ctranslate2") and not lengths else []:
        with TemporaryDirectory() as out:
            llmmt.export(model=options.model, format="ctranslate2", weights=weights, out=out)
            runs[f"CTranslate2, {weights}"] = ours(
                CausalCTranslate2(Path(out), "auto", None), stops
            )
    peer = partial(stock, model, stops=stops, lengths=lengths)
    clock = time.process_time if options.cpu_time else time.perf_counter
    name = options.shape or options.model
    print(f"Greedy decoding with {name} in {options.precision} on {device}.\n")
    if options.few:
        print("The first table is of a cold start.\n")
        halves = {f"generate, {n} a batch": peer(n) for n in (-(-options.few // 2), options.few)}
        for _ in range(2):
            compare(runs | halves, requests[: options.few], clock)
    peers = {f"generate, {n} a batch": peer(n) for n in options.batch_sizes}
    compare(runs | peers, requests, clock)


if __name__ == "__main__":
    main()
