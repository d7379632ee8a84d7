"""From a model's folder to the backend that runs it."""

import sys
from contextlib import redirect_stdout
from functools import partial

from llmmt.decode.backend import Backend
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.causal.ct2 import CausalCTranslate2
from llmmt.decode.ct2 import is_ctranslate2, require_ctranslate2
from llmmt.decode.replicas import Replicas
from llmmt.decode.search import Decoder
from llmmt.decode.seq2seq.backend import GenerationDefaults, Seq2SeqBackend
from llmmt.decode.seq2seq.ct2 import Seq2SeqCTranslate2
from llmmt.models.folders import ModelFolder
from llmmt.runtime.devices import Precision, compute_dtype, default_device
from llmmt.runtime.ranks import Ranks
from llmmt.tokens.prompts import Prompts


def open_backend(folder: ModelFolder, precision: Precision, max_rows: int | None) -> Backend:
    if is_ctranslate2(folder.path):
        require_ctranslate2()
    load = partial(_load, folder, precision, max_rows)
    if folder.is_seq2seq:
        return Seq2SeqBackend(load, folder)
    return CausalBackend(load, folder.tokenizer, Prompts.load(folder.path), folder.max_length)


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
    with redirect_stdout(sys.stderr):  # libraries log there, and translations go there
        import torch

        from llmmt.decode.causal.generate import causal_decoder
        from llmmt.decode.seq2seq.engine import Seq2SeqEngine
        from llmmt.models.loading import load_causal_lm
        from llmmt.models.seq2seq.loading import load_seq2seq

        folder, device = ModelFolder(model), torch.device(device_name)
        dtype = compute_dtype(precision, device)
        if folder.is_seq2seq:
            loaded = load_seq2seq(folder, dtype, device)
            return Seq2SeqEngine(loaded, GenerationDefaults.of(folder), max_rows)
        return causal_decoder(load_causal_lm(folder, dtype, device), max_rows)
