"""Decoders for any causal language model in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

from llmmt.decode.causal.engine import CausalEngine, covers
from llmmt.decode.search import Decoder, OnProgress, Request, Search, cut, fixed_batches


def causal_decoder(model: Any, max_rows: int | None = None) -> Decoder:
    return CausalEngine(model, max_rows) if covers(model.config) else Generate(model, max_rows)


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

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[list[int]]]:
        outputs: list[list[list[int]]] = [[] for _ in requests]
        # `generate` fills every unset option from the model's own, such as a repetition penalty.
        own, self.model.generation_config = self.model.generation_config, GenerationConfig()
        try:
            for indices in fixed_batches(requests, search, self.max_rows or 32):
                batch = [requests[index] for index in indices]
                rows = iter(self._generate(batch, search, stops))
                for index in indices:
                    for _ in range(search.samples or 1):
                        outputs[index].append(cut(next(rows), requests[index].limit, stops))
                tick(len(batch))
        finally:
            self.model.generation_config = own
        return outputs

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
        options: dict[str, Any] = {}
        if search.samples:
            options = {"do_sample": True, "top_k": 0, "epsilon_cutoff": search.epsilon}
            options["num_return_sequences"] = search.samples
            torch.manual_seed(search.seed)
        elif search.beam > 1:
            options = {"num_beams": search.beam, "length_penalty": search.length_penalty}
        return self.model.generate(
            input_ids=torch.tensor(ids, device=self.model.device),
            attention_mask=torch.tensor(mask, device=self.model.device),
            max_new_tokens=limit,
            eos_token_id=sorted(stops),
            pad_token_id=padding,
            use_cache=True,
            **options,
        )[:, longest:].tolist()
