"""Opens the backend that runs a model's folder or asks a server, and loads its weights."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, NoReturn

from llmmt.decode.backend import Backend
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.causal.ct2 import CausalCTranslate2
from llmmt.decode.ct2 import is_ctranslate2, require_ctranslate2
from llmmt.decode.replicas import Replicas
from llmmt.decode.search import Decoder
from llmmt.decode.seq2seq.backend import GenerationDefaults, Seq2SeqBackend, seq2seq_tokenizer
from llmmt.decode.seq2seq.ct2 import Seq2SeqCTranslate2
from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ModelFolder
from llmmt.runtime.devices import Precision, compute_dtype, default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.ranks import Ranks
from llmmt.tokens.prompts import Prompts

if TYPE_CHECKING:
    from llmmt.decode.server.backend import ServerBackend

SERVER_CONCURRENCY = 64
_LOADING = Lock()
"""Loading changes the whole process: torch's default dtype, and `sys.stdout`."""


def open_backend(folder: ModelFolder, precision: Precision, max_rows: int | None) -> Backend:
    if is_ctranslate2(folder.path):
        require_ctranslate2()
    load = partial(_load, folder, precision, max_rows)
    if folder.is_seq2seq:
        return Seq2SeqBackend(load, folder)
    return _causal_backend(load, folder)


def open_server(
    url: str,
    model: str,
    folder: ModelFolder | None,
    concurrency: int | None,
    fields: Mapping[str, Any],
) -> "ServerBackend":
    from llmmt.decode.server.backend import ServerBackend

    def load() -> NoReturn:
        raise AssertionError("only the server has the weights")

    if folder and folder.is_seq2seq:
        raise LlmmtError(f"{folder.name} is an encoder-decoder. Run it without --server.")
    local = _causal_backend(load, folder) if folder else None
    return ServerBackend(url, model, local, concurrency or SERVER_CONCURRENCY, fields)


def _causal_backend(load: Callable[[], Decoder], folder: ModelFolder) -> CausalBackend:
    prompts, end_tokens = Prompts.load(folder.path), declared_end_tokens(folder)
    return CausalBackend(load, folder.tokenizer, prompts, folder.max_length, end_tokens)


def _load(folder: ModelFolder, precision: Precision, max_rows: int | None) -> Decoder:
    import torch

    weights = folder.weights[0].parent  # fetched here, so that replicas do not race for them
    if is_ctranslate2(weights) and folder.is_seq2seq:
        return Seq2SeqCTranslate2(weights, GenerationDefaults.of(folder), precision, max_rows)
    if is_ctranslate2(weights):
        return CausalCTranslate2(weights, precision, max_rows)
    load = partial(load_on, folder.name, precision, max_rows)
    if torch.cuda.device_count() > 1 and not Ranks.from_environment().launched:
        return Replicas(load, [f"cuda:{index}" for index in range(torch.cuda.device_count())])
    return load(str(default_device()))


def load_on(model: str, precision: Precision, max_rows: int | None, device_name: str) -> Decoder:
    # Some libraries log to standard output, which may be carrying the translations.
    with _LOADING, redirect_stdout(sys.stderr):
        import torch

        from llmmt.decode.causal.choice import causal_decoder
        from llmmt.decode.seq2seq.engine import seq2seq_decoder
        from llmmt.models.loading import load_for_decoding
        from llmmt.models.precision import SAMPLE_TEXTS, choose_precision
        from llmmt.models.seq2seq.loading import load_seq2seq

        folder, device = ModelFolder(model), torch.device(device_name)
        samples = partial(_sample_ids, folder, SAMPLE_TEXTS)
        dtype = compute_dtype(choose_precision(folder, precision, device, samples), device)
        if folder.is_seq2seq:
            loaded = load_seq2seq(folder, dtype, device)
            return seq2seq_decoder(loaded, GenerationDefaults.of(folder), max_rows)
        return causal_decoder(load_for_decoding(folder, dtype, device), max_rows)


def _sample_ids(folder: ModelFolder, texts: Sequence[str]) -> list[list[int]]:
    if folder.is_seq2seq:
        return seq2seq_tokenizer(folder).encode(texts)
    start = folder.tokenizer.opening(folder.tokenizer.adds_start_token)
    return [start + ids for ids in folder.tokenizer.encode(texts)]
