"""Checks the decoding engine and its short cuts against the model's own forward pass.

A job on a GPU does this once, before it translates, so that a wrong kernel costs only speed.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from llmmt.decode.engine.base import Engine
from llmmt.decode.memory import sole_use
from llmmt.decode.search import Request, Search
from llmmt.decode.strategies import Beam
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


E = TypeVar("E", bound=Engine)
_chosen: WeakKeyDictionary[Any, DecodingPath] = WeakKeyDictionary()


def checked(engine: E) -> E | None:
    """The engine with the short cuts that work, or None if it does not work at all.

    A GPU's are tried and logged once for each model. The tests cover the CPU's kernels.
    """
    model = engine.model
    if model.device.type != "cuda":
        return engine
    if model not in _chosen:
        with sole_use(model.device):
            _chosen[model] = try_engine(engine)
        say(f"Decoding on {model.device}: {_chosen[model]}")
    path = _chosen[model]
    return (
        replace(engine, triton=path.triton, cuda_graphs=path.cuda_graphs) if path.engine else None
    )


def short_cuts(engine: Engine) -> list[tuple[bool, bool]]:
    """The choices of the Triton kernel and of CUDA graphs, the fastest first."""
    if engine.model.device.type != "cuda":
        return [(False, False)]
    can_record = replace(engine, cuda_graphs=True).recorder() is not None
    return [(True, True)] * can_record + [(True, False), (False, False)]


def try_engine(engine: Engine) -> DecodingPath:
    """The fastest path that agrees with the model."""
    trial = Trial(engine)
    faults: list[str] = []
    for triton, graphs in short_cuts(engine):
        problem = compile_problem(engine.model.device.type) if triton else None
        if not (fault := problem or trial.fault(triton=triton, cuda_graphs=graphs)):
            return DecodingPath(True, triton, graphs, tuple(dict.fromkeys(faults)))
        name = "with CUDA graphs" if graphs else "with Triton" if triton else "in the engine"
        faults.append(problem or f"{name}, {fault}")
    return DecodingPath(False, faults=tuple(dict.fromkeys(faults)))


class Trial:
    """Random prompts with a shared opening, each followed by the same tokens."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.model, rng = engine.unconstrained(), engine.model, random.Random(0)
        tables = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        tokens = range(4, min(2000, *(len(table.weight) for table in tables)))
        prefix = rng.choices(tokens, k=2)
        self.prompts = [prefix + rng.choices(tokens, k=length) for length in _PROMPT_LENGTHS]
        self.output = rng.choices(tokens, k=_STEPS)
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):  # no fused attention kernel
            rows = [self.engine.plain_logits(prompt, self.output) for prompt in self.prompts]
        self.expected = torch.stack(rows).float()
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
            seen = self.expected.new_zeros(1 + len(requests), 1 + _STEPS, self.expected.shape[-1])
            forced = partial(_Forced, output=self.output, seen=seen)
            engine = replace(self.engine, max_rows=None, new_strategy=forced, **short_cuts)
            try:
                engine.decode(requests, Search(beam), frozenset(), lambda count: None)
            except Exception as error:  # Triton's and the compiler's have no narrower base
                if isinstance(error, RuntimeError) and is_out_of_memory(error):
                    raise
                return (str(error).strip() or repr(error)).splitlines()[0]
            gap = self._deviation(seen[1:, :_STEPS] - self.expected)
            if not gap <= tolerance * self.spread:
                return f"logits are off by {gap / max(self.spread, 1e-30):.0%}"
        return None

    def _deviation(self, logits: Tensor) -> float:
        """The standard deviation over likely tokens. Unused tokens' logits would drown an error."""
        centred = logits - (self.chances * logits).sum(dim=-1, keepdim=True)
        return (self.chances * centred.square()).sum(dim=-1).mean().sqrt().item()


class _Forced(Beam):
    """Teacher forcing: one beam writes `output`, and its log-probabilities go to `seen`.

    That beam moves to another row at every step, so its path must be followed rightly.
    """

    def __init__(self, *arguments: Any, output: Sequence[int], seen: Tensor) -> None:
        super().__init__(*arguments)
        self.output, self.seen = upload([*output, 0], self.device), seen

    def advance(self, slots: Tensor, log_probs: Tensor) -> None:
        step, beams = self.written[slots], self.search.beam
        each, row = torch.arange(len(slots), device=self.device), step % beams
        self.seen[slots, step] = log_probs[each, row % log_probs.shape[1]]
        forced = torch.full_like(log_probs[:, 0], -100.0).scatter_(1, self.output[step, None], 0.0)
        super().advance(slots, forced[:, None])
        order = (torch.arange(beams, device=self.device) - step[:, None] - 1) % beams
        for state in (self.log_probs, self.newest, self.parents):
            state[slots] = state[slots].gather(1, order)
