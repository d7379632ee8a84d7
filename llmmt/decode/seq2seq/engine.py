"""Batched greedy, beam and sampling search with an encoder-decoder."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

import psutil
import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from llmmt.decode.search import OnProgress, Request, Search
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.decode.seq2seq.blocks import decoder_parts
from llmmt.decode.seq2seq.steps import Seq2SeqSteps
from llmmt.decode.strategies import Beam, Branch, Sentence, strategy
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.onednn import fast_linear_layers

_MOST_ROWS = {"cpu": 512, "cuda": 8192}
# Beyond these rows, a batch takes no source that would be more than a third padding.
_ENOUGH_ROWS = {"cpu": 96, "cuda": 2048}


@dataclass
class _Running:
    index: int
    sentence: Sentence
    branches: list[Branch]


@dataclass
class Seq2SeqEngine:
    """A `Decoder`. Sentences of like length start together, and each leaves when it is done."""

    model: Any
    defaults: GenerationDefaults
    max_rows: int | None = None

    @torch.inference_mode()
    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[list[int]]]:
        outputs: list[list[list[int]]] = [[] for _ in requests]
        waiting = sorted(range(len(requests)), key=lambda index: -len(requests[index].prompt))
        memory = self._free_memory()
        with sdpa_kernel(ANY_SHAPE_KERNELS), fast_linear_layers(self.model):
            while waiting:
                longest = requests[waiting[0]]
                fitting = waiting[: self._sentences_like(longest, search, memory)]
                alike = sum(3 * len(requests[i].prompt) > 2 * len(longest.prompt) for i in fitting)
                enough = _ENOUGH_ROWS[self.model.device.type] // search.width
                count = min(len(fitting), max(alike, enough, 1))
                batch, waiting = {i: requests[i] for i in waiting[:count]}, waiting[count:]
                for index, output in self._search(batch, search, stops):
                    outputs[index] = output
                    tick(1)
        return outputs

    def _free_memory(self) -> int:
        device = self.model.device
        if device.type == "cpu":
            return psutil.virtual_memory().available
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]

    def _sentences_like(self, longest: Request, search: Search, memory: int) -> int:
        config = self.model.config
        tokens = search.width * longest.limit + 2 * len(longest.prompt)
        blocks = decoder_parts(self.model).blocks
        width = cast(Any, blocks[0].self_attention.key).out_features
        cache = 2 * len(blocks) * width * self.model.dtype.itemsize * tokens
        logits = 12 * config.vocab_size * search.width
        rows = self.max_rows or _MOST_ROWS[self.model.device.type]
        return max(1, min(rows // search.width, memory // 2 // (cache + logits)))

    def _search(
        self, batch: dict[int, Request], search: Search, stops: frozenset[int]
    ) -> Iterator[tuple[int, list[list[int]]]]:
        kind, width, forced = strategy(search), search.width, self.defaults.forced
        limit = max(request.limit for request in batch.values())
        start = self.defaults.start_id
        sources = [request.prompt[forced + (start is None) :] for request in batch.values()]
        steps = Seq2SeqSteps(self.model, sources, width, limit)
        running = []
        for index, request in batch.items():
            first = Branch(0, request.prompt[0] if start is None else start)
            running.append(_Running(index, kind(request, search, stops), [first] * width))
        for step in range(limit):
            # Samples that have ended leave rows over, which repeat the first.
            rows = [e.branches + e.branches[:1] * (width - len(e.branches)) for e in running]
            parents, tokens = torch.tensor(rows, device=self.model.device).unbind(-1)
            steps.follow(parents)
            logits = steps.logits(tokens)
            if step < forced:
                _force(logits, [request.prompt[step] for request in batch.values()])
            choices = iter(self._choose(kind, logits, running, width))
            for entry in running:
                entry.branches = entry.sentence.advance(list(islice(choices, len(entry.branches))))
                if not entry.branches:
                    yield entry.index, entry.sentence.outputs
            running = _without_finished(running, steps)
            if not running:
                return

    def _choose(
        self, kind: type[Sentence], logits: Tensor, running: list[_Running], width: int
    ) -> list[Any]:
        rows = [n * width + row for n, e in enumerate(running) for row in range(len(e.branches))]
        sentences, banned = [entry.sentence for entry in running], self.defaults.banned
        banned_logits = logits[:, banned].float()
        logits[:, banned] = -math.inf
        choices = kind.choose(logits, rows, sentences)
        if kind is not Beam or not banned or self.defaults.renormalises:
            return choices
        # `generate` bans after the softmax, so the banned tokens keep their share. A row's best
        # choice gives away its softmax's denominator, which spares a pass over all logits.
        scores, tokens = zip(*(max(options) for options in choices), strict=True)
        allowed = logits[rows, tokens].float() - banned_logits.new_tensor(scores)
        losses = torch.logaddexp(allowed, banned_logits[rows].logsumexp(-1)) - allowed
        return [
            [(score - loss, token) for score, token in options]
            for options, loss in zip(choices, losses.tolist(), strict=True)
        ]


def _force(logits: Tensor, tokens: list[int]) -> None:
    """Leave each sentence's rows no other choice than its token."""
    wanted = torch.tensor(tokens, device=logits.device).repeat_interleave(
        len(logits) // len(tokens)
    )
    logits.fill_(-math.inf).scatter_(1, wanted[:, None], 0)


def _without_finished(running: list[_Running], steps: Seq2SeqSteps) -> list[_Running]:
    """The last sentences move into the gaps, so that the others' caches stay where they are."""
    count = sum(bool(entry.branches) for entry in running)
    holes = [n for n in range(count) if not running[n].branches]
    fillers = [n for n in range(count, len(running)) if running[n].branches]
    if holes:
        steps.drop(holes, fillers)
    for hole, filler in zip(holes, fillers, strict=True):
        running[hole] = running[filler]
    return running[:count]
