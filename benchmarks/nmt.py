"""The encoder-decoder: training beside Sockeye, decoding beside CTranslate2 and `generate`.

    python benchmarks/nmt.py --data DATA --sockeye PEER_ENVIRONMENT/bin/python
    python benchmarks/nmt.py --size base --pairs 30000 --epochs 10 --batch-tokens 32768   on a GPU

Training: both take the same pairs, pieces, model shape, dropout and tokens an update. Sockeye's
text is cut into pieces beforehand, off its clock, and it is run at two bucket widths.
Decoding: beam 4 on newstest2014, with Transformer base unless --model names a trained one. Random
weights never end a sentence, so then every side writes the same number of tokens for each.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from sentencepiece import SentencePieceProcessor
from texts import add_data_option, made_up
from timing import note, show
from torch.nn.utils.rnn import pad_sequence

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import read_lines
from llmmt.corpus.pairs import Corpus, write_pairs
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.loading import open_backend
from llmmt.decode.search import Request, Search
from llmmt.models.folders import ModelFolder
from llmmt.models.saving import save_model
from llmmt.models.seq2seq.architecture import SIZES
from llmmt.models.seq2seq.transformer import new_transformer
from llmmt.runtime.devices import default_device
from llmmt.runtime.iteration import batched
from llmmt.tokens.seq2seq.vocabulary import JointVocabulary

LANGS = Langs("en", "de")
BEAM, LONGEST, RANDOM_OUTPUT = 4, 95, 32
ON_GPU = default_device().type == "cuda"
Run = Callable[[list[Request]], list[list[int]]]


def write_splits(data: Path | None, count: int, work: Path) -> int:
    """Raw pairs for llmmt and pieces for Sockeye. Returns the target tokens of an epoch."""
    files = (
        [data / "wmt-ende" / f"train.{code}.xz" for code in LANGS] if data else [work / "all.tsv"]
    )
    if not data:
        write_pairs(files[0], made_up(2 * count + 5000, LANGS))
    llmmt.nmt_vocabulary(files, langs=str(LANGS), out=work / "vocabulary")
    pieces = SentencePieceProcessor(str(work / "vocabulary" / "source.spm"))
    pairs = Corpus(tuple(files), LANGS).pairs()
    short = (pair for pair in pairs if max(len(pieces.encode(side)) for side in pair) <= LONGEST)
    splits = {"dev": list(islice(short, 20)), "train": list(islice(short, count))}
    for name, split in splits.items():
        write_pairs(work / f"{name}.tsv", split)
        for code, texts in zip(LANGS, zip(*split, strict=True), strict=True):
            lines = (" ".join(row) + "\n" for row in pieces.encode(list(texts), out_type=str))
            (work / f"{name}.{code}").write_text("".join(lines), encoding="utf-8")
    return sum(len(pieces.encode(pair.target)) + 1 for pair in splits["train"])


def timed_command(words: list[Any], **options: Any) -> tuple[float, Any]:
    flags = [x for name, value in options.items() for x in (f"--{name.replace('_', '-')}", value)]
    started = time.perf_counter()
    done = subprocess.run(list(map(str, words + flags)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done


def train_llmmt(arguments: argparse.Namespace, work: Path) -> tuple[float, float]:
    """The seconds spent in updates, and in the whole command."""
    seconds, done = timed_command(
        [sys.executable, "-m", "llmmt", "nmt", "train", work / "train.tsv", "--json"],
        langs=LANGS,
        columns="1,2",
        dev=work / "dev.tsv",
        vocabulary=work / "vocabulary",
        out=work / "llmmt",
        size=arguments.size,
        epochs=arguments.epochs,
        batch_tokens=arguments.batch_tokens,
        dropout=0.1,
        eval_every=10**6,
    )
    results = json.loads(done.stdout)["results"]
    return results["tokens"] / results["tokens_per_second"], seconds


def train_sockeye(arguments: argparse.Namespace, work: Path, buckets: int) -> tuple[float, float]:
    shape = SIZES[arguments.size]
    seconds, done = timed_command(
        [arguments.sockeye, "-m", "sockeye.train", "--amp" if ON_GPU else "--use-cpu"],
        source=work / "train.en",
        target=work / "train.de",
        validation_source=work / "dev.en",
        validation_target=work / "dev.de",
        output=work / f"sockeye-{buckets}",
        num_layers=f"{shape.encoder_layers}:{shape.decoder_layers}",
        transformer_model_size=shape.width,
        transformer_attention_heads=shape.heads,
        transformer_feed_forward_num_hidden=shape.feed_forward,
        transformer_dropout_attention=0,
        transformer_dropout_act=0,
        transformer_dropout_prepost=0.1,
        weight_tying_type="src_trg_softmax",
        batch_type="word",
        batch_size=arguments.batch_tokens,
        bucket_width=buckets,
        max_seq_len=LONGEST,
        max_num_epochs=arguments.epochs,
        checkpoint_interval=10**6,
        decode_and_evaluate=0,
    )
    return sum(map(float, re.findall(r"Time-cost=([\d.]+)", done.stdout + done.stderr))), seconds


def report_training(arguments: argparse.Namespace, work: Path, tokens: int) -> None:
    times = {"**llmmt**": train_llmmt(arguments, work)}
    for buckets in (4, 8) if arguments.sockeye else ():
        times[f"Sockeye, buckets of {buckets}"] = train_sockeye(arguments, work, buckets)
    tokens *= arguments.epochs
    rows = [(name, round(tokens / updates), whole) for name, (updates, whole) in times.items()]
    title = f"Training `{arguments.size}`, {tokens:,} target tokens"
    show(rows, [title, "Target tokens/s", "Whole command, s"], ".1f")


def random_base(work: Path) -> Path:
    vocabulary = JointVocabulary.open(work / "vocabulary")
    torch.manual_seed(0)
    save_model(new_transformer(SIZES["base"], len(vocabulary), 0), {}, work / "base")
    vocabulary.save(work / "base", LANGS)
    return work / "base"


def with_generate(model: Any, size: int, requests: list[Request]) -> list[list[int]]:
    outputs, pad = [], model.config.pad_token_id
    for batch in batched(requests, size):
        ids = pad_sequence([torch.tensor(r.prompt) for r in batch], True, pad).to(model.device)
        limits = {"max_new_tokens": max(r.limit for r in batch), "max_length": None}
        rows = model.generate(ids, attention_mask=ids != pad, num_beams=BEAM, **limits)
        outputs += rows[:, 1:].tolist()
    return outputs


def with_ctranslate2(export: Any, size: int, requests: list[Request]) -> list[list[int]]:
    results = export.translator.translate_batch(
        [[export.source_tokens[id_] for id_ in request.prompt] for request in requests],
        max_batch_size=size,
        beam_size=BEAM,
        max_decoding_length=max(request.limit for request in requests),
        return_end_token=True,
    )
    ids = {token: id_ for id_, token in enumerate(export.target_tokens)}
    return [[ids[token] for token in result.hypotheses[0]] for result in results]


def decoders(model: Path, backend: Any, work: Path) -> Iterator[tuple[str, Run]]:
    engine, stops = backend.decoder(), frozenset([backend.tokenizer.end_id])
    search, sizes = Search(BEAM), (128, 512) if ON_GPU else (16, 64)
    yield "llmmt", lambda r: [best.ids for (best,) in engine.decode(r, search, stops, int)]
    for size in sizes:
        yield f"generate, batches of {size}", partial(with_generate, engine.model, size)
    if not find_spec("ctranslate2"):
        print("CTranslate2 is not installed, so it is left out.\n")
        return
    for weights in ("fp16" if ON_GPU else "fp32", "int8"):
        llmmt.export(model=str(model), format="ctranslate2", weights=weights, out=work / weights)
        export: Any = open_backend(ModelFolder(str(work / weights)), "auto", None)
        for size in sizes:
            name = f"CTranslate2 {weights}, batches of {size}"
            yield name, partial(with_ctranslate2, export.decoder(), size)


def report_decoding(arguments: argparse.Namespace, work: Path) -> None:
    model = arguments.model or random_base(work)
    backend: Any = open_backend(ModelFolder(str(model)), "auto", None)
    if arguments.data:
        lines = islice(read_lines(arguments.data / "wmt-ende/newstest2014.en"), arguments.sentences)
    else:
        lines = (pair.source for pair in made_up(arguments.sentences, LANGS, seed=1))
    requests = sorted(
        backend.requests(list(lines), TranslationOptions(LANGS)), key=lambda r: len(r.prompt)
    )
    if not arguments.model:
        requests = [request._replace(limit=RANDOM_OUTPUT) for request in requests]
    rows, ours = [], None
    for name, run in decoders(model, backend, work):
        run([requests[0]._replace(limit=2)])
        started = time.perf_counter()
        run([requests[len(requests) // 2]])
        alone = time.perf_counter() - started
        outputs = run(requests)
        seconds = time.perf_counter() - started - alone
        ours = ours or outputs
        same = sum(theirs[: len(ids)] == ids for ids, theirs in zip(ours, outputs, strict=True))
        rows.append((name, len(requests) / seconds, alone, same))
        note(str(rows[-1]))
    show(
        rows,
        [f"Beam {BEAM}, {len(requests):,} sentences", "Sentences/s", "One alone, s", "As llmmt"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_data_option(parser)
    parser.add_argument("--sockeye", help="the Python of an environment that has Sockeye 3")
    parser.add_argument("--size", choices=list(SIZES), default="tiny")
    parser.add_argument("--pairs", type=int, default=3000, help="0 leaves training out")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-tokens", type=int, default=1024)
    parser.add_argument("--model", type=Path, help="a trained en-de Marian model to decode with")
    parser.add_argument("--sentences", type=int, default=64, help="0 leaves decoding out")
    arguments = parser.parse_args()
    print(f"{default_device()}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    with TemporaryDirectory() as name:
        tokens = write_splits(arguments.data, arguments.pairs or 1, Path(name))
        if arguments.pairs:
            report_training(arguments, Path(name), tokens)
        if arguments.sentences:
            report_decoding(arguments, Path(name))


if __name__ == "__main__":
    main()
