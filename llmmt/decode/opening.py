"""From a model's folder to the backend that runs it."""

import sys
from contextlib import redirect_stdout
from functools import partial

from llmmt.decode.backend import Backend
from llmmt.decode.prompted import Prompted
from llmmt.decode.search import Decoder
from llmmt.models.folders import ModelFolder
from llmmt.runtime.devices import Precision, compute_dtype, default_device
from llmmt.tokens.prompts import Prompts


def open_backend(folder: ModelFolder, precision: Precision, max_rows: int | None) -> Backend:
    load = partial(_load, folder, precision, max_rows)
    return Prompted(load, folder.tokenizer, Prompts.load(folder.path), folder.max_length)


def _load(folder: ModelFolder, precision: Precision, max_rows: int | None) -> Decoder:
    return load_on(folder.name, precision, max_rows, str(default_device()))


def load_on(model: str, precision: Precision, max_rows: int | None, device_name: str) -> Decoder:
    with redirect_stdout(sys.stderr):  # libraries log there, and translations go there
        import torch

        from llmmt.decode.causal import causal_decoder
        from llmmt.models.loading import load_causal_lm

        device = torch.device(device_name)
        loaded = load_causal_lm(ModelFolder(model), compute_dtype(precision, device), device)
    return causal_decoder(loaded, max_rows)
