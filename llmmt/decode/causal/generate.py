"""transformers' `generate`, for the architectures that the engine does not cover."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from llmmt.decode.memory import free_memory, sole_use
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search, cut, sorted_batches
from llmmt.decode.strategies import StopTokens, new_strategy
from llmmt.models.size import LOGIT_BYTES
from llmmt.runtime.gpu_faults import is_out_of_memory
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import say

# Every row runs until its batch's longest has ended, which costs a CPU more than it gains.
_MOST_ROWS = {"cpu": 16, "cuda": 512}


@dataclass
class Generate:
    """A `Decoder`. Its batches are sorted by length, and as large as the free memory allows."""

    model: Any
    max_rows: int | None = None
    _share: float = field(default=1.0, init=False)
    """Of the estimate, once a batch has run out of memory."""

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        outputs: list[list[Hypothesis]] = [[] for _ in requests]
        rows = self.max_rows or _MOST_ROWS[self.model.device.type]
        # `generate` fills every unset option from the model's own, such as a repetition penalty.
        own, self.model.generation_config = self.model.generation_config, GenerationConfig()
        try:
            with sole_use(self.model.device):
                for indices in sorted_batches(requests, max(1, rows // search.width)):
                    found = self._within_memory([requests[i] for i in indices], search, stops)
                    for index, hypotheses in zip(indices, found, strict=True):
                        outputs[index] = hypotheses
                        tick(1)
        finally:
            self.model.generation_config = own
        return outputs

    def _within_memory(
        self, batch: list[Request], search: Search, stops: frozenset[int]
    ) -> Iterator[list[Hypothesis]]:
        """The estimate leaves out activations, so a batch that fails is halved."""
        while batch:
            fitting = max(1, self._fitting(batch, search))
            part = batch[: max(1, round(self._share * fitting))]
            try:
                found = self._generate(part, search, stops)
            except RuntimeError as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self._share = len(part) // 2 / fitting
                say(f"Memory ran out at {len(part)} sentences a batch. Trying half as many.")
            else:
                yield from found
                batch = batch[len(part) :]

    def _fitting(self, batch: list[Request], search: Search) -> int:
        token_bytes, vocabulary = self._sizes
        row = token_bytes * max(len(r.prompt) + r.limit for r in batch) + LOGIT_BYTES * vocabulary
        return free_memory(self.model.device) // (row * search.width)

    @cached_property
    @torch.no_grad()
    def _sizes(self) -> tuple[int, int]:
        """A token's bytes in the KV cache, and the vocabulary. Configs differ too much to tell."""
        token = torch.zeros(1, 1, dtype=torch.long, device=self.model.device)
        outputs = self.model(input_ids=token, attention_mask=token + 1, use_cache=True)
        layers = getattr(outputs.get("past_key_values"), "layers", ())
        stored = (getattr(layer, name, None) for layer in layers for name in ("keys", "values"))
        return sum(x.nbytes for x in stored if x is not None), outputs.logits.shape[-1]

    def _generate(
        self, batch: list[Request], search: Search, stops: frozenset[int]
    ) -> list[list[Hypothesis]]:
        longest, limit = max(len(r.prompt) for r in batch), max(r.limit for r in batch)
        positions = getattr(self.model.config, "max_position_embeddings", None)
        if len(batch) > 1 and positions and longest + limit > positions:
            halves = batched(batch, (len(batch) + 1) // 2)  # padding would pass the last position
            return [found for half in halves for found in self._generate(half, search, stops)]
        padding, device = min(stops, default=0), self.model.device
        prompts = [request.prompt for request in batch for _ in range(search.slots)]
        ids = [[padding] * (longest - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        steering = (_Beams if search.rows > 1 else _OwnSearch)(batch, search, stops, device)
        output = self.model.generate(
            input_ids=torch.tensor(ids, device=device),
            attention_mask=torch.tensor(mask, device=device),
            max_new_tokens=limit,
            logits_processor=LogitsProcessorList([steering.process]),
            stopping_criteria=StoppingCriteriaList([steering.has_stopped]),
            pad_token_id=padding,
            use_cache=True,
            **steering.options,
        )
        return steering.hypotheses(output, longest)


class _OwnSearch:
    """Makes `generate` follow llmmt's greedy search or sampling, with each row's own limit."""

    options: dict[str, Any] = {}

    def __init__(
        self, batch: list[Request], search: Search, stops: frozenset[int], device: torch.device
    ) -> None:
        self.slots = torch.arange(len(batch) * search.slots, device=device)
        limit = max(request.limit for request in batch)
        self.strategy = new_strategy(search, stops, len(self.slots), limit, device)
        self.strategy.start(self.slots, batch)

    def process(self, rows: Tensor, logits: Tensor) -> Tensor:
        self.strategy.advance(self.slots, logits.log_softmax(-1)[:, None])
        return torch.full_like(logits, -math.inf).scatter_(1, self.strategy.newest, 0.0)

    def has_stopped(self, rows: Tensor, scores: Any, **unused: Any) -> Tensor:
        return self.strategy.done

    def hypotheses(self, output: Any, start: int) -> list[list[Hypothesis]]:
        found = chain(*self.strategy.outputs(self.slots).hypotheses())
        return list(batched(found, self.strategy.search.slots))


class _Beams:
    """Stops its beams at any of many tokens, with the results of listing them as `eos_token_id`.

    `generate` copies `beam` candidates for each listed token at every step, and a base model has
    thousands that hold a line break. Only a row's best `beam` of them can end a hypothesis, so the
    rest are masked, and listing `beam` tokens reserves enough candidates.
    """

    def __init__(
        self, batch: list[Request], search: Search, stops: frozenset[int], device: torch.device
    ) -> None:
        self.batch, self.search, self.stops = batch, search, stops
        self.stop_tokens, longest = StopTokens(stops, device), max(len(r.prompt) for r in batch)
        self.ends = torch.tensor([longest + request.limit for request in batch], device=device)
        self.options = {
            "num_beams": search.beam,
            "num_return_sequences": search.n_best,
            "length_penalty": search.length_penalty,
            "eos_token_id": sorted(stops)[: search.beam] or None,
            "return_dict_in_generate": True,
            "output_scores": True,
        }

    def process(self, rows: Tensor, scores: Tensor) -> Tensor:
        ids = self.stop_tokens.ids
        best = scores[:, ids].topk(min(self.search.beam, len(ids)))
        return scores.index_fill(-1, ids, -math.inf).scatter_(-1, ids[best.indices], best.values)

    def has_stopped(self, rows: Tensor, scores: Any, **unused: Any) -> Tensor:
        # It gives the beams' totals only if it also keeps every step's scores. This frees those.
        scores[-1].set_()
        is_last = (rows.shape[1] >= self.ends).repeat_interleave(len(rows) // len(self.ends))
        return self.stop_tokens.among(rows[:, -1]) | is_last

    def hypotheses(self, output: Any, start: int) -> list[list[Hypothesis]]:
        limits = [request.limit for request in self.batch for _ in range(self.search.n_best)]
        rows = map(partial(cut, stops=self.stops), output.sequences[:, start:].tolist(), limits)
        found = (
            Hypothesis(ids, score * len(ids) ** self.search.length_penalty)
            for ids, score in zip(rows, output.sequences_scores.tolist(), strict=True)
        )
        return list(batched(found, self.search.n_best))
