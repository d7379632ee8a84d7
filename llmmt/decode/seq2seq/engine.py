"""The engine for encoder-decoders."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import torch
from torch import Tensor

from llmmt.decode.attention.kv_cache import CacheShape
from llmmt.decode.engine.base import Engine
from llmmt.decode.engine.trial import checked
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.decode.seq2seq.blocks import DecoderParts, decoder_parts
from llmmt.decode.seq2seq.steps import Seq2SeqSteps
from llmmt.runtime.errors import LlmmtError


@dataclass
class Seq2SeqEngine(Engine):
    MOST_ROWS = {"cpu": 512, "cuda": 8192}

    defaults: GenerationDefaults = field(kw_only=True)

    @cached_property
    def _parts(self) -> DecoderParts:
        return decoder_parts(self.model)

    @property
    def shape(self) -> CacheShape:
        blocks, heads = self._parts.blocks, self._parts.heads
        width = cast(Any, blocks[0].self_attention.key).out_features
        return CacheShape(len(blocks), heads, width // heads, self.model.dtype)

    def steps(self, prefix: list[int], *arguments: Any) -> Seq2SeqSteps:
        return Seq2SeqSteps(self._parts, self.defaults, *arguments)

    def plain_logits(self, prompt: list[int], output: list[int]) -> Tensor:
        rows = [prompt[1:]], [prompt[:1] + output[:-1]]
        source, target = (torch.tensor(row, device=self.model.device) for row in rows)
        return self.model(input_ids=source, decoder_input_ids=target, use_cache=False).logits[0]

    def unconstrained(self) -> Self:
        return replace(self, defaults=replace(self.defaults, start_id=None, banned=[], forced=0))

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        start = [] if self.defaults.start_id is None else [self.defaults.start_id]
        started = [Request(start + prompt, limit) for prompt, limit in requests]
        return super().decode(started, search, stops, tick)


def seq2seq_decoder(
    model: Any, defaults: GenerationDefaults, max_rows: int | None = None
) -> Seq2SeqEngine:
    if engine := checked(Seq2SeqEngine(model, max_rows, defaults=defaults)):
        return engine
    raise LlmmtError(
        f"Decoding on {model.device} does not give the model's own logits. Try --precision fp32, "
        "and run `llmmt doctor`."
    )
