"""Chooses between the engine and transformers' `generate` for a causal LM in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.causal.families import covers, steady_length
from llmmt.decode.causal.generate import Generate
from llmmt.decode.causal.probe import UnsupportedAttention
from llmmt.decode.engine.trial import Trial, checked
from llmmt.decode.search import Decoder, Hypothesis, OnProgress, Request, Search
from llmmt.runtime.progress import say


def causal_decoder(model: Any, max_rows: int | None = None, in_training: bool = False) -> Decoder:
    decoder = _engine(model, max_rows, in_training) or Generate(model, max_rows)
    if length := steady_length(model.config):
        return ByLength(decoder, length, Generate(model, max_rows=1))
    return decoder


def _engine(model: Any, max_rows: int | None, in_training: bool) -> CausalEngine | None:
    if not covers(model.config):
        return None
    try:
        engine = checked(CausalEngine(model, max_rows, in_training=in_training))
    except UnsupportedAttention as reason:
        say(f"Decoding with transformers' generate, because {reason}.")
        return None
    if engine and engine.triton and not in_training:
        engine.may_compile = partial(_try_compiled_blocks, replace(engine))
    return engine


def _try_compiled_blocks(engine: CausalEngine) -> bool:
    say("Compiling the model's blocks, which a job of this length repays.")
    if fault := Trial(engine).fault(compiled=True):
        say(f"Going on without compiled blocks: {fault}")
    return not fault


@contextmanager
def between_updates(model: Any) -> Iterator[Decoder]:
    """A decoder for a model that is being trained, which is left as it was found."""
    was_training = model.training
    model.eval()
    # PEFT puts its layers into the model that it wraps.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    try:
        with torch.compiler.set_stance("force_eager"):  # compiled blocks know only training shapes
            yield causal_decoder(inner, in_training=True)
    finally:
        model.train(was_training)


@dataclass
class ByLength:
    """A `Decoder` that gives requests to `long` if they can come to hold over `length` tokens."""

    short: Decoder
    length: int
    long: Decoder

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        is_long = [len(request.prompt) + request.limit > self.length for request in requests]
        found = []
        for wanted, decoder in enumerate((self.short, self.long)):
            own = [request for request, x in zip(requests, is_long, strict=True) if x == wanted]
            found.append(iter(decoder.decode(own, search, stops, tick)))
        return [next(found[x]) for x in is_long]
