"""Greedy search, beam search and sampling, independent of the model and its KV cache.

A sentence starts with `search.width` equal rows. At each step `choose` reduces the logits of all
sentences to one choice a row, and each sentence's `advance` says which of its rows go on.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from llmmt.decode.search import Request, Search
from llmmt.runtime.errors import LlmmtError


class Branch(NamedTuple):
    row: int
    """Which of the sentence's rows this one continues."""
    token: int


class Sentence(ABC):
    def __init__(self, request: Request, search: Search, stops: frozenset[int]) -> None:
        self.limit, self.search, self.stops = request.limit, search, stops
        self.outputs: list[list[int]] = []

    @classmethod
    @abstractmethod
    def choose(cls, logits: torch.Tensor, rows: list[int], sentences: Sequence[Any]) -> list[Any]:
        """A choice for each of `rows`: the sentences' rows in order, as indices into `logits`."""

    @abstractmethod
    def advance(self, choices: list[Any]) -> list[Branch]:
        """The rows of the next step. With none, `outputs` is final."""


def strategy(search: Search) -> type[Sentence]:
    return Sampled if search.samples else Beam if search.beam > 1 else Greedy


def _require_numbers(scores: torch.Tensor) -> None:
    if scores.isnan().any():
        raise LlmmtError(
            "The model computes NaN. Its training may have diverged; if not, use --precision fp32."
        )


class Greedy(Sentence):
    def __init__(self, request: Request, search: Search, stops: frozenset[int]) -> None:
        super().__init__(request, search, stops)
        self.outputs = [[] for _ in range(search.width)]
        self.running = self.outputs

    @classmethod
    def choose(cls, logits: torch.Tensor, rows: list[int], sentences: Sequence[Any]) -> list[int]:
        scores, tokens = logits.max(dim=-1)
        _require_numbers(scores)
        best = tokens.tolist()
        return [best[row] for row in rows]

    def advance(self, choices: list[int]) -> list[Branch]:
        branches = []
        for row, (output, token) in enumerate(zip(self.running, choices, strict=True)):
            output.append(token)
            if token not in self.stops and len(output) < self.limit:
                branches.append(Branch(row, token))
        self.running = [self.running[branch.row] for branch in branches]
        return branches


class Sampled(Greedy):
    """Epsilon sampling. Each sentence has its own random numbers, so its batch does not matter."""

    def __init__(self, request: Request, search: Search, stops: frozenset[int]) -> None:
        super().__init__(request, search, stops)
        self.random = random.Random(f"{search.seed} {request.prompt}")

    @classmethod
    def choose(cls, logits: torch.Tensor, rows: list[int], sentences: Sequence[Any]) -> list[int]:
        epsilon = sentences[0].search.epsilon
        most = min(logits.shape[-1], math.ceil(1 / epsilon))  # no more can pass the threshold
        chances, tokens = (top[rows] for top in logits.float().softmax(dim=-1).topk(most))
        _require_numbers(chances)
        totals = (chances * (chances >= chances[:, :1].clamp(max=epsilon))).cumsum(dim=-1)
        draws = [[sentence.random.random()] for sentence in sentences for _ in sentence.running]
        drawn = torch.searchsorted(totals, totals.new_tensor(draws) * totals[:, -1:])
        return tokens.gather(-1, drawn).flatten().tolist()


class Beam(Sentence):
    """The search of transformers' `generate`, with its default rule for stopping."""

    def __init__(self, request: Request, search: Search, stops: frozenset[int]) -> None:
        super().__init__(request, search, stops)
        self.running: list[tuple[float, list[int]]] = [(0.0, [])]
        self.finished: list[tuple[float, list[int]]] = []

    @classmethod
    def choose(cls, logits: torch.Tensor, rows: list[int], sentences: Sequence[Any]) -> list[Any]:
        """Each row's best stop tokens and best other tokens, with their log-probabilities."""
        beam = sentences[0].search.beam
        stops = torch.tensor(sorted(sentences[0].stops), dtype=torch.long, device=logits.device)
        scores = logits.float().log_softmax(dim=-1)
        stopping = scores[:, stops].topk(min(beam, len(stops)))
        going = scores.index_fill_(-1, stops, -math.inf).topk(beam)
        _require_numbers(going.values)
        best = torch.cat([stopping.values, going.values], dim=-1).tolist()
        tokens = torch.cat([stops[stopping.indices], going.indices], dim=-1).tolist()
        return [list(zip(best[row], tokens[row], strict=True)) for row in rows]

    def advance(self, choices: list[list[tuple[float, int]]]) -> list[Branch]:
        beam, length = self.search.beam, len(self.running[0][1]) + 1
        scale = length**self.search.length_penalty
        ranked = sorted(
            (-(total + score), row, token)
            for row, (total, _) in enumerate(self.running)
            for score, token in choices[row]
        )
        for cost, row, token in ranked[:beam]:
            if token in self.stops or length == self.limit:
                self.finished.append((-cost / scale, [*self.running[row][1], token]))
        self.finished = sorted(self.finished, reverse=True)[:beam]
        going = [option for option in ranked if option[2] not in self.stops][:beam]
        self.running = [(-cost, [*self.running[row][1], token]) for cost, row, token in going]

        full = len(self.finished) == beam
        if length == self.limit or (full and self.running[0][0] / scale <= self.finished[-1][0]):
            self.outputs = [self.finished[0][1]]
            return []
        return [Branch(row, token) for _, row, token in going]
