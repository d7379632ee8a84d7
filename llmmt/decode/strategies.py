"""Greedy search, sampling and beam search, in tensors and independent of the model.

A batch has numbered slots. A slot holds one output in the making: a row, or the rows of its beams.
`advance` has fixed shapes and reads no value on the host, so a CUDA graph can hold it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from llmmt.decode.search import Hypothesis, Request, Search
from llmmt.decode.transfers import Download, upload
from llmmt.runtime.errors import LlmmtError

_CHUNK = 64


class Outputs(Download):
    """Some slots' results, on their way to the host."""

    def hypotheses(self) -> list[list[Hypothesis]]:
        """Each slot's, the best first."""
        tokens, lengths, log_probs = self.wait()
        if np.isnan(log_probs).any():
            raise LlmmtError(
                "The model computes NaN. Its training may have diverged; if not, use "
                "--precision fp32."
            )
        return [
            [Hypothesis(ids[:n].tolist(), x) for ids, n, x in zip(*slot, strict=True) if n]
            for slot in zip(tokens, lengths.tolist(), log_probs.tolist(), strict=True)
        ]


class StopTokens:
    def __init__(self, stops: frozenset[int], device: torch.device) -> None:
        self.ids = upload(sorted(stops), device)
        table = torch.zeros(max(stops, default=0) + 2, dtype=torch.bool, device=device)
        self._is_stop = table.index_fill_(0, self.ids, True)

    def among(self, tokens: Tensor) -> Tensor:
        """Which of `tokens` are stop tokens."""
        return self._is_stop[tokens.clamp(max=len(self._is_stop) - 1)]


class Strategy(ABC):
    """The state of a search. A slot that is done, or was never started, ignores further steps."""

    def __init__(
        self, search: Search, stops: frozenset[int], slots: int, limit: int, device: torch.device
    ) -> None:
        self.search, self.device = search, device
        self.stops = StopTokens(stops, device)
        self.done = ~self._zeros(slots, dtype=torch.bool)
        self.limits = self._zeros(slots)
        self.written = self._zeros(slots) + 1
        """How many tokens each slot has. One that was never started has a 0, to feed the model."""
        self.newest = self._zeros(slots, search.rows)
        """Each row's last token."""
        self.parents = self._zeros(slots, search.rows)
        """Which of its slot's rows each one continued in the last step."""
        self.tokens = self._zeros(slots, search.rows, limit + 1, dtype=torch.int32)
        self.log_probs = self._zeros(slots, search.rows, dtype=torch.float32)

    def _zeros(self, *shape: int, dtype: torch.dtype = torch.long) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def start(self, slots: Tensor, requests: Sequence[Request]) -> None:
        """Begin the outputs of `requests`. Each takes the next `search.slots` of `slots`."""
        limits = np.repeat([request.limit for request in requests], self.search.slots)
        self.limits[slots] = upload(limits, self.device)
        for state in (self.done, self.written, self.log_probs):
            state.index_fill_(0, slots, 0)

    @abstractmethod
    def advance(self, slots: Tensor, log_probs: Tensor) -> None:
        """Add a token to each row. `log_probs` is (slot, row, vocabulary), and is overwritten.

        In a slot's first step, one row of `log_probs` may stand for all.
        """

    @abstractmethod
    def outputs(self, slots: Tensor) -> Outputs:
        """The results of slots that are done. They may be started anew at once."""


def new_strategy(
    search: Search, stops: frozenset[int], slots: int, limit: int, device: torch.device
) -> Strategy:
    """For so many slots, with outputs of up to `limit` tokens."""
    kind = Sampling if search.samples else Beam if search.beam > 1 else Greedy
    return kind(search, stops, slots, limit, device)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`, several times faster: the k best lie in the k chunks with the best."""
    chunks, size = scores.shape[-1] // _CHUNK, scores.shape[-1]
    if chunks < 4 * k:
        return scores.topk(k)
    best = scores[..., : chunks * _CHUNK].unflatten(-1, (chunks, _CHUNK)).amax(-1).topk(k).indices
    inside = best[..., None] * _CHUNK + torch.arange(_CHUNK, device=scores.device)
    rest = torch.arange(chunks * _CHUNK, size, device=scores.device).expand(*best.shape[:-1], -1)
    columns = torch.cat([inside.flatten(-2), rest], dim=-1)
    values, order = scores.gather(-1, columns).topk(k)
    return values, columns.gather(-1, order)


class Greedy(Strategy):
    def choose(self, slots: Tensor, log_probs: Tensor) -> Tensor:
        """From (slot, vocabulary), the next tokens as (slot, 1)."""
        return log_probs.argmax(dim=-1, keepdim=True)

    def advance(self, slots: Tensor, log_probs: Tensor) -> None:
        done, step = self.done[slots], self.written[slots]
        tokens = self.choose(slots, log_probs[:, 0])
        gain = log_probs[:, 0].gather(-1, tokens).masked_fill_(done[:, None], 0)
        self.newest[slots] = tokens
        self.tokens[slots, :, step] = tokens.int()
        self.log_probs[slots] += gain
        self.written[slots] = step + ~done
        ends = (self.stops.among(tokens) | gain.isnan())[:, 0]
        self.done[slots] = done | ends | (step + 1 >= self.limits[slots])

    def outputs(self, slots: Tensor) -> Outputs:
        return Outputs(self.tokens[slots], self.written[slots, None], self.log_probs[slots])


class Sampling(Greedy):
    """Each sentence has its own random numbers, so its samples do not depend on its batch."""

    def __init__(
        self, search: Search, stops: frozenset[int], slots: int, limit: int, device: torch.device
    ) -> None:
        super().__init__(search, stops, slots, limit, device)
        self.draws = self._zeros(slots, limit + 1, dtype=torch.float32)

    def start(self, slots: Tensor, requests: Sequence[Request]) -> None:
        super().start(slots, requests)
        draws = np.ones((len(requests), self.search.samples, self.draws.shape[1]), np.float32)
        for own, (prompt, limit) in zip(draws, requests, strict=True):
            generator = np.random.default_rng([self.search.seed, len(prompt), *prompt])
            # In (0, 1], so that a token with no chance is never drawn.
            own[:, :limit] -= generator.random((limit, len(own)), np.float32).T
        self.draws[slots] = upload(draws, self.device, np.float32).flatten(0, 1)

    def choose(self, slots: Tensor, log_probs: Tensor) -> Tensor:
        temperature, epsilon = self.search.temperature, self.search.epsilon
        if temperature == 1:
            chances = log_probs.exp()
        else:  # from the best token, or a tiny temperature would overflow
            gaps = log_probs - log_probs.amax(dim=-1, keepdim=True)
            chances = gaps.div_(max(temperature, 1e-30)).softmax(-1)
        draws = self.draws[slots, self.written[slots]][:, None]
        if not epsilon:
            return _draw(chances, draws)
        # No more tokens than this can pass the threshold.
        chances, tokens = top_k(chances, min(chances.shape[-1], math.ceil(1 / epsilon)))
        passing = chances * (chances >= chances[:, :1].clamp(max=epsilon))
        return tokens.gather(-1, _draw(passing, draws))


def _draw(chances: Tensor, draws: Tensor) -> Tensor:
    totals = chances.cumsum_(dim=-1)
    return torch.searchsorted(totals, draws * totals[:, -1:]).clamp_(max=totals.shape[-1] - 1)


class Beam(Strategy):
    """The search of transformers' `generate`, with its default rule for stopping."""

    def __init__(
        self, search: Search, stops: frozenset[int], slots: int, limit: int, device: torch.device
    ) -> None:
        super().__init__(search, stops, slots, limit, device)
        # The best finished hypotheses, in order. A missing one has no length, and the lowest score.
        self.finished_tokens = torch.zeros_like(self.tokens)
        self.finished_lengths = torch.zeros_like(self.newest)
        self.finished_log_probs = torch.zeros_like(self.log_probs)
        self.finished_scores = torch.zeros_like(self.log_probs)

    def start(self, slots: Tensor, requests: Sequence[Request]) -> None:
        super().start(slots, requests)
        self.log_probs[:, 1:].index_fill_(0, slots, -math.inf)  # or all beams would be the same
        self.finished_scores.index_fill_(0, slots, -math.inf)
        self.finished_lengths.index_fill_(0, slots, 0)
        self.finished_log_probs.index_fill_(0, slots, 0)

    def advance(self, slots: Tensor, log_probs: Tensor) -> None:
        beam, done, step = self.search.beam, self.done[slots], self.written[slots]
        scale = (step + 1).float().pow(self.search.length_penalty)[:, None]
        is_last = step + 1 >= self.limits[slots]

        # A row's candidates are its best other tokens, and then its best stop tokens.
        stopping, which = top_k(log_probs[..., self.stops.ids], min(beam, len(self.stops.ids)))
        going, others = top_k(log_probs.index_fill_(-1, self.stops.ids, -math.inf), beam)
        totals = self.log_probs[slots][..., None] + torch.cat([going, stopping], dim=-1)
        tokens = torch.cat([others, self.stops.ids[which]], dim=-1).expand_as(totals)

        best, sequences, newest, _ = self._best(slots, step, totals, tokens)
        ends = (self.stops.among(newest) | is_last[:, None]) & (best != -math.inf) & ~done[:, None]
        worst = self._finish(slots, ends, best / scale, best, sequences, step + 1)

        best, sequences, newest, parents = self._best(slots, step, totals[..., :beam], tokens)
        self.log_probs[slots], self.tokens[slots] = best, sequences
        self.newest[slots], self.parents[slots] = newest, parents
        self.written[slots] = step + ~done
        is_nan = best.isnan().any(dim=1) & ~done
        self.finished_log_probs[slots] += torch.where(is_nan, math.nan, 0)[:, None]
        self.done[slots] = done | is_last | is_nan | ((best / scale)[:, 0] <= worst)

    def _best(
        self, slots: Tensor, step: Tensor, totals: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each slot's best candidates: their totals, whole sequences, new tokens and parents."""
        best, picks = totals.flatten(1).topk(self.search.beam)
        parents = picks // totals.shape[-1]
        newest = tokens[..., : totals.shape[-1]].flatten(1).gather(1, picks)
        sequences = self.tokens[slots[:, None], parents]
        sequences.scatter_(2, step[:, None, None].expand(*picks.shape, 1), newest[..., None].int())
        return best, sequences, newest, parents

    def _finish(
        self,
        slots: Tensor,
        ends: Tensor,
        scores: Tensor,
        log_probs: Tensor,
        sequences: Tensor,
        lengths: Tensor,
    ) -> Tensor:
        """Rank the candidates that end among the finished. Returns the score to beat."""
        scores = torch.cat([self.finished_scores[slots], scores.where(ends, -math.inf)], dim=1)
        scores, order = (
            x[:, : self.search.beam] for x in scores.sort(stable=True, descending=True)
        )
        each = torch.arange(len(slots), device=self.device)[:, None]
        for kept, new in (
            (self.finished_tokens, sequences),
            (self.finished_lengths, lengths[:, None] * ends),
            (self.finished_log_probs, log_probs),
        ):
            kept[slots] = torch.cat([kept[slots], new], dim=1)[each, order]
        self.finished_scores[slots] = scores
        return scores[:, -1]

    def outputs(self, slots: Tensor) -> Outputs:
        finished = self.finished_tokens, self.finished_lengths, self.finished_log_probs
        return Outputs(*(state[slots, : self.search.n_best] for state in finished))
