"""Running a causal language model's CTranslate2 export."""

import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from llmmt.decode.ct2 import VOCABULARY, open_ctranslate2, run_on_replicas
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search, cut
from llmmt.runtime.devices import Precision


class CausalCTranslate2:
    """A `Decoder`, with a replica on each GPU if there are any."""

    def __init__(self, folder: Path, precision: Precision, max_rows: int | None) -> None:
        from ctranslate2 import Generator

        self.generator = open_ctranslate2(Generator, folder, precision)
        self.max_rows = max_rows or 64
        self.vocabulary: list[str] = json.loads((folder / VOCABULARY).read_bytes())

    def spell(self, ids: list[int]) -> list[str]:
        return [self.vocabulary[id_] for id_ in ids]

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        start = partial(self._start, search=search, stops=stops)
        replicas = self.generator.num_generators
        outputs: list[list[Hypothesis]] = [[] for _ in requests]
        for index, result in run_on_replicas(start, replicas, requests, search, self.max_rows):
            ids = cut(result.sequences_ids[0], requests[index].limit, stops)
            outputs[index] = [Hypothesis(ids, math.nan)]
            tick(1)
        return outputs

    def _start(self, batch: list[Request], search: Search, stops: frozenset[int]) -> list[Any]:
        return self.generator.generate_batch(
            [self.spell(request.prompt) for request in batch],
            asynchronous=True,
            beam_size=search.beam,
            length_penalty=search.length_penalty,
            max_length=max(request.limit for request in batch),
            end_token=sorted(stops),
            return_end_token=True,
            include_prompt_in_result=False,
        )
