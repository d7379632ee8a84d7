"""Checks the decoding engine and its short cuts against the model's own forward pass.

A job on a GPU does this once, before it translates, so that a wrong kernel costs only speed.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.search import Request, Search
from llmmt.decode.strategies import Beam, Strategy
from llmmt.decode.transfers import upload
from llmmt.runtime.compilers import compile_problem
from llmmt.runtime.gpu_faults import is_out_of_memory
from llmmt.runtime.progress import say

# Shares of the logits' standard deviation. Rounding to bf16 gives a few hundredths.
_TOLERANCES = {torch.float32: 1e-2, torch.bfloat16: 0.2, torch.float16: 0.2}
_PROMPT_LENGTHS = (40, 11, 7, 4)  # longest first, which is the order in which they get slots
_STEPS = 6  # enough for a CUDA graph to be captured, and then replayed on new inputs


class DecodingPath(NamedTuple):
    """Which short cuts gave the right logits."""

    engine: bool
    triton: bool = False
    cuda_graphs: bool = False
    faults: tuple[str, ...] = ()

    def __str__(self) -> str:
        engine, triton, graphs = ("on" if x else "off" for x in self[:3])
        summary = f"continuous batching {engine}, Triton attention {triton}, CUDA graphs {graphs}"
        if self.faults:
            summary += f" ({'; '.join(self.faults)}). `llmmt doctor` checks this machine"
        return summary


_chosen: WeakKeyDictionary[Any, DecodingPath] = WeakKeyDictionary()


def decoding_path(model: Any) -> DecodingPath:
    """`try_engine`, run and logged once for each model. The tests cover the CPU's kernels."""
    if model.device.type != "cuda":
        return DecodingPath(engine=True)
    if model not in _chosen:
        _chosen[model] = try_engine(model)
        say(f"Decoding on {model.device}: {_chosen[model]}")
    return _chosen[model]


def short_cuts(model: Any) -> list[tuple[bool, bool]]:
    """The choices of the Triton kernel and of CUDA graphs, the fastest first."""
    if model.device.type != "cuda":
        return [(False, False)]
    can_record = CausalEngine(model, cuda_graphs=True).recorder() is not None
    return [(True, True)] * can_record + [(True, False), (False, False)]


def try_engine(model: Any) -> DecodingPath:
    """The fastest path that agrees with the model."""
    trial, faults = _Trial(model), []
    for triton, graphs in short_cuts(model):
        problem = compile_problem(model.device.type) if triton else None
        if not (fault := problem or trial.fault(triton=triton, cuda_graphs=graphs)):
            return DecodingPath(True, triton, graphs, tuple(dict.fromkeys(faults)))
        name = "with CUDA graphs" if graphs else "with Triton" if triton else "in the engine"
        faults.append(problem or f"{name}, {fault}")
    return DecodingPath(False, faults=tuple(dict.fromkeys(faults)))


def try_compiled_blocks(model: Any, path: DecodingPath) -> bool:
    say("Compiling the model's blocks, which a job of this length repays.")
    fault = _Trial(model).fault(triton=path.triton, cuda_graphs=path.cuda_graphs, compiled=True)
    if fault:
        say(f"Going on without compiled blocks: {fault}")
    return not fault


class _Trial:
    """Random prompts with a shared opening, each followed by the same tokens."""

    def __init__(self, model: Any) -> None:
        self.model, rng = model, random.Random(0)
        tokens = range(4, min(model.get_input_embeddings().num_embeddings, 2000))
        prefix = rng.choices(tokens, k=2)
        self.prompts = [prefix + rng.choices(tokens, k=length) for length in _PROMPT_LENGTHS]
        self.continuation = rng.choices(tokens, k=_STEPS)
        self.expected = _plain_logits(model, self.prompts, self.continuation)
        self.chances = self.expected.softmax(dim=-1)
        self.spread = self._deviation(self.expected)

    def fault(self, **short_cuts: Any) -> str | None:
        """How the engine goes wrong with these short cuts, if it does."""
        if not math.isfinite(self.spread):  # the model's fault, which the engine reports as such
            return None
        half = torch.is_autocast_enabled(self.model.device.type)
        tolerance = _TOLERANCES[torch.bfloat16 if half else self.model.dtype]
        requests = [Request(prompt, _STEPS) for prompt in self.prompts]
        for beam in (1, 2):
            engine = _ForcedEngine(self.model, continuation=self.continuation, **short_cuts)
            try:
                engine.decode(requests, Search(beam), frozenset(), lambda count: None)
            except Exception as error:  # Triton's and the compiler's have no narrower base
                if isinstance(error, RuntimeError) and is_out_of_memory(error):
                    raise
                return (str(error).strip() or repr(error)).splitlines()[0]
            gap = self._deviation(engine.seen[1:, :_STEPS] - self.expected)
            if not gap <= tolerance * self.spread:
                return f"logits are off by {gap / max(self.spread, 1e-30):.0%}"
        return None

    def _deviation(self, logits: Tensor) -> float:
        """The standard deviation over likely tokens. Unused tokens' logits would drown an error."""
        centred = logits - (self.chances * logits).sum(dim=-1, keepdim=True)
        return (self.chances * centred.square()).sum(dim=-1).mean().sqrt().item()


@torch.no_grad()
def _plain_logits(model: Any, prompts: list[list[int]], continuation: list[int]) -> Tensor:
    """(prompt, step, vocabulary), from one right-padded batch with no fused attention kernel."""
    width = max(map(len, prompts)) + len(continuation)
    rows = [(prompt + continuation + [0] * width)[:width] for prompt in prompts]
    with sdpa_kernel(SDPBackend.MATH):
        logits = model(input_ids=torch.tensor(rows, device=model.device), use_cache=False).logits
    steps = [row[len(prompt) - 1 :] for row, prompt in zip(logits, prompts, strict=True)]
    return torch.stack([row[: len(continuation)] for row in steps]).float()


@dataclass
class _ForcedEngine(CausalEngine):
    """Teacher forcing: the best beam writes `continuation`, and its log-probabilities are kept."""

    continuation: Sequence[int] = ()

    def strategy(self, search: Search, stops: frozenset[int], slots: int, limit: int) -> Strategy:
        device, vocabulary = self.model.device, self.model.get_output_embeddings().out_features
        wanted = upload([*self.continuation, 0], device)
        seen = self.seen = torch.zeros(slots, limit + 1, vocabulary, device=device)

        class Forced(Beam):
            def advance(self, slots: Tensor, log_probs: Tensor) -> None:
                step = self.written[slots]
                seen[slots, step] = log_probs[:, 0]
                forced = torch.full_like(log_probs, -100.0)
                forced[:, 0].scatter_(1, wanted[step, None], 0.0)
                super().advance(slots, forced)

        return Forced(search, stops, slots, limit, device)
