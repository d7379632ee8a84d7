"""Chooses between the engine and transformers' `generate` for a causal LM in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from llmmt.decode.causal.engine import CausalEngine, covers
from llmmt.decode.causal.probe import UnsupportedAttention
from llmmt.decode.causal.trial import decoding_path
from llmmt.decode.search import Decoder, OnProgress, Request, Search, cut, fixed_batches
from llmmt.runtime.progress import say


def causal_decoder(model: Any, max_rows: int | None = None) -> Decoder:
    if covers(model.config):
        try:
            engine = CausalEngine(model, max_rows)
        except UnsupportedAttention as reason:
            say(f"Decoding with transformers' generate, because {reason}.")
        else:
            path = decoding_path(model)
            engine.cuda_graphs = path.cuda_graphs
            if path.engine:
                return engine
    return Generate(model, max_rows)


@contextmanager
def between_updates(model: Any) -> Iterator[Decoder]:
    """A decoder for a model that is being trained, which is left as it was found."""
    was_training = model.training
    model.eval()
    # PEFT puts its layers into the model that it wraps.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    try:
        with torch.compiler.set_stance("force_eager"):  # compiled blocks know only training shapes
            yield causal_decoder(inner)
    finally:
        model.train(was_training)


@dataclass
class Generate:
    """transformers' `generate`, for the architectures that the engine does not cover."""

    model: Any
    max_rows: int | None = None
    _fitting: int | None = field(default=None, init=False)
    """Sentences a batch, once a larger one has run out of memory."""

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[list[int]]]:
        outputs: list[list[list[int]]] = [[] for _ in requests]
        # `generate` fills every unset option from the model's own, such as a repetition penalty.
        own, self.model.generation_config = self.model.generation_config, GenerationConfig()
        try:
            for indices in fixed_batches(requests, search, self.max_rows or 32):
                batch = [requests[index] for index in indices]
                rows = iter(self._within_memory(batch, search, stops))
                for index in indices:
                    for _ in range(search.samples or 1):
                        outputs[index].append(cut(next(rows), requests[index].limit, stops))
                tick(len(batch))
        finally:
            self.model.generation_config = own
        return outputs

    def _within_memory(
        self, batch: list[Request], search: Search, stops: frozenset[int]
    ) -> list[list[int]]:
        """The cache of `generate` grows with the output, so only a trial shows what fits."""
        rows: list[list[int]] = []
        while batch:
            part = batch[: self._fitting]
            try:
                rows += self._generate(part, search, stops)
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise
                self._fitting = len(part) // 2
                say(f"Memory ran out at {len(part)} sentences a batch. Trying {self._fitting}.")
            else:
                batch = batch[len(part) :]
        return rows

    def _generate(
        self, batch: list[Request], search: Search, stops: frozenset[int]
    ) -> list[list[int]]:
        longest, limit = max(len(r.prompt) for r in batch), max(r.limit for r in batch)
        positions = getattr(self.model.config, "max_position_embeddings", None)
        if len(batch) > 1 and positions and longest + limit > positions:
            return [row for one in batch for row in self._generate([one], search, stops)]
        padding = min(stops)
        ids = [[padding] * (longest - len(r.prompt)) + r.prompt for r in batch]
        mask = [[0] * (longest - len(r.prompt)) + [1] * len(r.prompt) for r in batch]
        stopping = _StopTokens(stops, search.beam, self.model.device)
        options: dict[str, Any] = {}
        if search.samples:
            options = {"do_sample": True, "top_k": 0, "epsilon_cutoff": search.epsilon}
            options["num_return_sequences"] = search.samples
            torch.manual_seed(search.seed)
        elif search.beam > 1:
            options = {"num_beams": search.beam, "length_penalty": search.length_penalty}
            options["logits_processor"] = LogitsProcessorList([stopping.keep_best])
        return self.model.generate(
            input_ids=torch.tensor(ids, device=self.model.device),
            attention_mask=torch.tensor(mask, device=self.model.device),
            max_new_tokens=limit,
            eos_token_id=sorted(stops)[: search.beam],
            stopping_criteria=StoppingCriteriaList([stopping.has_stopped]),
            pad_token_id=padding,
            use_cache=True,
            **options,
        )[:, longest:].tolist()


class _StopTokens:
    """Stops `generate` at any of many tokens, with the results of listing them as `eos_token_id`.

    Its beam search copies `beam` candidates for each listed token at every step, and a base model
    has thousands that hold a line break. Only a row's best `beam` of them can end a hypothesis, so
    the rest are masked, and listing `beam` tokens reserves enough candidates.
    """

    def __init__(self, stops: frozenset[int], beam: int, device: torch.device) -> None:
        self.ids, self.beam = torch.tensor(sorted(stops), device=device), beam
        self.is_stop = torch.zeros(max(stops) + 2, dtype=torch.bool, device=device)
        self.is_stop[self.ids] = True

    def has_stopped(self, rows: torch.Tensor, scores: Any, **unused: Any) -> torch.Tensor:
        return self.is_stop[rows[:, -1].clamp(max=len(self.is_stop) - 1)]

    def keep_best(self, rows: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        best = scores[:, self.ids].topk(min(self.beam, len(self.ids)))
        masked = scores.index_fill(-1, self.ids, -torch.inf)
        return masked.scatter_(-1, self.ids[best.indices], best.values)
