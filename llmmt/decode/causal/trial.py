"""Checks the decoding engine and CUDA graphs against the model's own forward pass.

A job on a GPU does this once, before it translates, so that a wrong kernel costs only speed.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.search import Request, Search
from llmmt.decode.strategies import Greedy, Sentence
from llmmt.runtime.progress import say

# Shares of the logits' standard deviation. Rounding to bf16 gives a few hundredths.
_TOLERANCES = {torch.float32: 1e-2, torch.bfloat16: 0.2, torch.float16: 0.2}
_PROMPT_LENGTHS = (14, 11, 7, 4)
_STEPS = 6  # enough for a CUDA graph to be captured, and then replayed on new inputs


class DecodingPath(NamedTuple):
    """Which short cuts gave the right logits."""

    engine: bool
    cuda_graphs: bool
    faults: tuple[str, ...] = ()

    def __str__(self) -> str:
        engine, graphs = ("on" if x else "off" for x in (self.engine, self.cuda_graphs))
        summary = f"continuous batching {engine}, CUDA graphs {graphs}"
        if self.faults:
            summary += f" ({'; '.join(self.faults)}). `llmmt doctor` checks this machine"
        return summary


_chosen: WeakKeyDictionary[Any, DecodingPath] = WeakKeyDictionary()


def decoding_path(model: Any) -> DecodingPath:
    """`try_engine`, run and logged once for each model. The tests cover the CPU's kernels."""
    if model.device.type != "cuda":
        return DecodingPath(engine=True, cuda_graphs=False)
    if model not in _chosen:
        _chosen[model] = try_engine(model)
        say(f"Decoding on {model.device}: {_chosen[model]}")
    return _chosen[model]


def try_engine(model: Any) -> DecodingPath:
    """The fastest path that agrees with the model: with CUDA graphs, without, or neither."""
    rng, vocabulary = random.Random(0), model.get_input_embeddings().num_embeddings
    tokens = range(4, min(vocabulary, 2000))
    prefix = rng.choices(tokens, k=2)
    requests = [Request(prefix + rng.choices(tokens, k=n), _STEPS) for n in _PROMPT_LENGTHS]
    continuation = rng.choices(tokens, k=_STEPS)
    expected = _plain_logits(model, [request.prompt for request in requests], continuation)
    chances = expected.softmax(dim=-1)
    spread = _deviation(expected, chances)
    can_capture = CausalEngine(model).recorder() is not None
    if not math.isfinite(spread):  # the model's fault, which the engine reports as such
        return DecodingPath(True, can_capture)

    faults: list[str] = []
    for graphs in (True, False) if can_capture else (False,):
        name = "with CUDA graphs" if graphs else "in the engine"
        engine = _ForcedEngine(model, cuda_graphs=graphs, continuation=continuation)
        try:
            engine.decode(requests, Search(), frozenset(), lambda count: None)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            faults.append(f"{name}: {str(error).strip().splitlines()[0]}")
            continue
        found = torch.stack([torch.stack(engine.logits[tuple(r.prompt)]) for r in requests])
        gap = _deviation(found - expected, chances)
        half = torch.is_autocast_enabled(model.device.type)
        if gap <= _TOLERANCES[torch.bfloat16 if half else model.dtype] * spread:
            return DecodingPath(True, graphs, tuple(faults))
        faults.append(f"{name}, logits are off by {gap / max(spread, 1e-30):.0%}")
    return DecodingPath(False, False, tuple(faults))


@torch.no_grad()
def _plain_logits(model: Any, prompts: list[list[int]], continuation: list[int]) -> torch.Tensor:
    """(prompt, step, vocabulary), from one right-padded batch with no fused attention kernel."""
    width = max(map(len, prompts)) + len(continuation)
    rows = [(prompt + continuation + [0] * width)[:width] for prompt in prompts]
    with sdpa_kernel(SDPBackend.MATH):
        logits = model(input_ids=torch.tensor(rows, device=model.device), use_cache=False).logits
    steps = [row[len(prompt) - 1 :] for row, prompt in zip(logits, prompts, strict=True)]
    return torch.stack([row[: len(continuation)] for row in steps]).float()


def _deviation(logits: torch.Tensor, chances: torch.Tensor) -> float:
    """The standard deviation over likely tokens. Unused tokens' logits would drown an error."""
    centred = logits - (chances * logits).sum(dim=-1, keepdim=True)
    return (chances * centred.square()).sum(dim=-1).mean().sqrt().item()


@dataclass
class _ForcedEngine(CausalEngine):
    """Teacher forcing: it writes `continuation` after every prompt, and keeps the logits."""

    continuation: Sequence[int] = ()
    logits: dict[tuple[int, ...], list[torch.Tensor]] = field(default_factory=dict)

    def strategy(self, search: Search) -> type[Sentence]:
        engine = self

        class Forced(Greedy):
            def __init__(self, request: Request, search: Search, stops: frozenset[int]) -> None:
                super().__init__(request, search, stops)
                self.logits = engine.logits.setdefault(tuple(request.prompt), [])

            @classmethod
            def choose(
                cls, logits: torch.Tensor, rows: list[int], sentences: Sequence[Any]
            ) -> list[int]:
                for row, sentence in zip(rows, sentences, strict=True):
                    sentence.logits.append(logits[row].to(torch.float32, copy=True))
                return [engine.continuation[len(sentence.logits) - 1] for sentence in sentences]

        return Forced
