"""Continuous batching: finished sentences leave the batch, and waiting ones take their rows."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

import psutil
import torch
from torch.nn.attention import sdpa_kernel

from llmmt.decode.causal.kv_cache import ATTENTION, KVCache
from llmmt.decode.causal.probe import PROBE, probe_attention
from llmmt.decode.causal.steps import WIDTH_STEP, CausalSteps, CudaGraphs, Recorder, round_up
from llmmt.decode.search import OnProgress, Request, Search
from llmmt.decode.strategies import Sentence, strategy
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.onednn import fast_linear_layers
from llmmt.runtime.errors import LlmmtError

# Dense models whose layers mix tokens only through plain causal attention. Each has a test.
COVERED = ("gemma", "gpt_neox", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3")
# Beyond these sizes, matrix products get no faster.
_ROWS = {"cpu": 128, "cuda": 1024}
_PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}


def covers(config: Any) -> bool:
    """Whether the engine is made for this architecture."""
    if config.model_type not in COVERED:
        return False
    # These two change their frequencies with the longest row, so rows would affect each other.
    fixed_rotation = config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    return fixed_rotation and not getattr(config, "sliding_window", None)


def free_memory(device: torch.device) -> int:
    """The bytes that decoding may take."""
    if device.type != "cuda":
        return psutil.virtual_memory().available // 4
    torch.cuda.empty_cache()
    return int(0.85 * torch.cuda.mem_get_info(device)[0])


@dataclass
class CausalEngine:
    """A `Decoder` over an unchanged Hugging Face model, for which `covers` holds."""

    model: Any
    max_rows: int | None = None
    cuda_graphs: bool = True

    def __post_init__(self) -> None:
        """Raises `UnsupportedAttention` if the engine would not compute what the model does."""
        with self._attending_with(PROBE):
            self.shape = probe_attention(self.model)

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[list[int]]]:
        outputs: list[list[list[int]]] = [[] for _ in requests]
        if not requests:
            return outputs
        with self._attending_with(ATTENTION), fast_linear_layers(self.model):
            for index, output in _Scheduler(self, requests, search, stops).run():
                outputs[index] = output
                tick(1)
        return outputs

    def strategy(self, search: Search) -> type[Sentence]:
        return strategy(search)

    def recorder(self) -> Recorder | None:
        # A graph would outlive the casts that autocast caches.
        possible = self.model.device.type == "cuda" and not torch.is_autocast_enabled("cuda")
        return CudaGraphs(self.model.device) if self.cuda_graphs and possible else None

    @contextmanager
    def _attending_with(self, attention: str) -> Iterator[None]:
        device, earlier = self.model.device, self.model.config._attn_implementation
        self.model.set_attn_implementation(attention)
        try:
            # Not inference mode, whose tensors would break a model that goes on training.
            with (
                torch.no_grad(),
                sdpa_kernel(ANY_SHAPE_KERNELS),
                torch.cuda.device(_gpu_index(device)),
            ):
                yield
        finally:
            self.model.set_attn_implementation(earlier)


def _gpu_index(device: torch.device) -> int:
    return device.index if device.type == "cuda" else -1


@dataclass(slots=True)
class _Running:
    index: int
    sentence: Sentence
    slots: list[int]
    position: int
    """Where its next token goes."""


class _Scheduler:
    """Schedules one call. Rows fill the first slots, so that a decode step reads one block."""

    def __init__(
        self,
        engine: CausalEngine,
        requests: Sequence[Request],
        search: Search,
        stops: frozenset[int],
    ) -> None:
        self.requests, self.search, self.stops = requests, search, stops
        self.strategy = engine.strategy(search)
        self.lengths = [round_up(len(r.prompt) + r.limit, WIDTH_STEP) for r in requests]
        # Longest first: the batch then ends on short sentences, and slots can only get shorter.
        sizes = [(self.lengths[i], len(request.prompt)) for i, request in enumerate(requests)]
        self.waiting = deque(sorted(range(len(requests)), key=sizes.__getitem__, reverse=True))
        self.running: list[_Running] = []
        self.tokens: list[int] = []
        self.positions: list[int] = []

        model, device = engine.model, engine.model.device
        autocast = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if autocast else model.dtype
        self.shape = engine.shape._replace(dtype=dtype)
        self.memory = free_memory(device)
        self.logit_bytes = 16 * model.config.vocab_size  # a few copies, in fp32
        self.max_rows = max(engine.max_rows or _ROWS[device.type], search.width)
        self.prefill_tokens = _PREFILL_TOKENS[device.type]
        length = max(self.lengths)
        self.cache = KVCache(self.shape, self._slots_for(length), length, device)
        self.passes = CausalSteps(model, self.cache, engine.recorder())

    def run(self) -> Iterator[tuple[int, list[list[int]]]]:
        # Each prompt keeps its last token, whose logits start the output.
        columns = zip(*(request.prompt[:-1] for request in self.requests), strict=False)
        prefix = [ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns)]
        if prefix and len(self.requests) > 1:
            self.passes.prefill_prefix(prefix)
        while self.waiting or self.running:
            self._widen()
            logits = [self.passes.decode_step(self.tokens, self.positions)] if self.running else []
            logits += self._admit()
            yield from self._advance(torch.cat(logits) if len(logits) > 1 else logits[0])

    def _slots_for(self, length: int) -> int:
        fitting = self.memory // (length * self.shape.token_bytes + self.logit_bytes)
        if fitting < self.search.width:
            raise LlmmtError(
                f"Free memory holds {fitting} rows of {length} tokens, and one sentence needs "
                f"{self.search.width}. Free some memory, or lower --beam or --mbr."
            )
        unfinished = len(self.waiting) + len(self.running)
        return min(fitting, self.max_rows, unfinished * self.search.width)

    def _widen(self) -> None:
        """Give the KV cache more slots once the long sentences are done."""
        if self.waiting:
            length = self.lengths[self.running[0].index if self.running else self.waiting[0]]
            if (slots := self._slots_for(length)) >= 1.3 * self.cache.slots:
                self.passes.widen(slots, length)

    def _admit(self) -> list[torch.Tensor]:
        """Prefill waiting sentences, once enough of them fit to be worth a forward pass."""
        places = self.cache.slots // self.search.width
        count = min(places - len(self.running), len(self.waiting))
        if count < min(places // 8, len(self.waiting)):
            return []
        logits, slot = [], len(self.tokens)
        while count:
            longest = max(len(self.requests[i].prompt) for i in islice(self.waiting, count))
            together = min(count, max(1, self.prefill_tokens // longest))
            indices = [self.waiting.popleft() for _ in range(together)]
            logits.append(self.passes.prefill(slot, [self.requests[i].prompt for i in indices]))
            for index in indices:
                request = self.requests[index]
                sentence = self.strategy(request, self.search, self.stops)
                slots = [slot] * self.search.width
                self.running.append(_Running(index, sentence, slots, len(request.prompt)))
                slot += 1
            count -= together
        return logits

    def _advance(self, logits: torch.Tensor) -> Iterator[tuple[int, list[list[int]]]]:
        rows = [slot for entry in self.running for slot in entry.slots]
        choices = iter(self.strategy.choose(logits, rows, [e.sentence for e in self.running]))
        going, parents, tokens = [], [], []
        for entry in self.running:
            branches = entry.sentence.advance(list(islice(choices, len(entry.slots))))
            if branches:
                going.append((entry, len(branches)))
            else:
                yield entry.index, entry.sentence.outputs
            for row, token in branches:
                parents.append(entry.slots[row])
                tokens.append(token)

        self.running = [entry for entry, _ in going]
        self.tokens, self.positions = [0] * len(tokens), [0] * len(tokens)
        placed = zip(self._place(parents), tokens, strict=True)
        for entry, count in going:
            entry.slots = []
            for slot, token in islice(placed, count):
                entry.slots.append(slot)
                self.tokens[slot], self.positions[slot] = token, entry.position
            entry.position += 1

    def _place(self, parents: list[int]) -> list[int]:
        """Give each new row its parent's slot, or else copy the parent's KV cache to a free one."""
        taken, movers, slots = set(), [], list(parents)
        for row, parent in enumerate(parents):
            if parent < len(parents) and parent not in taken:
                taken.add(parent)
            else:
                movers.append(row)
        if movers:
            gaps = [slot for slot in range(len(parents)) if slot not in taken]
            width = max(entry.position for entry in self.running)
            self.cache.copy([parents[row] for row in movers], gaps, width)
            for row, gap in zip(movers, gaps, strict=True):
                slots[row] = gap
        return slots
