"""Running a causal language model's CTranslate2 export."""

import json
from pathlib import Path
from typing import Any

from llmmt.decode.ct2 import SCORING, VOCABULARY, CTranslate2Decoder, open_ctranslate2
from llmmt.decode.search import Request
from llmmt.runtime.devices import Precision


class CausalCTranslate2(CTranslate2Decoder):
    def __init__(
        self, folder: Path, precision: Precision, max_rows: int | None, on_cpu: bool = False
    ) -> None:
        from ctranslate2 import Generator

        self.generator = open_ctranslate2(Generator, folder, precision, on_cpu)
        self.replicas, self.max_rows = self.generator.num_generators, max_rows or 64
        self.vocabulary: list[str] = json.loads((folder / VOCABULARY).read_bytes())

    def spell(self, ids: list[int]) -> list[str]:
        return [self.vocabulary[id_] for id_ in ids]

    def _start(self, batch: list[Request], stops: frozenset[int], **options: Any) -> list[Any]:
        return self.generator.generate_batch(
            [self.spell(request.prompt) for request in batch],
            asynchronous=True,
            max_length=max(request.limit for request in batch),
            end_token=sorted(stops),
            return_end_token=True,
            include_prompt_in_result=False,
            **options,
        )

    def _ids(self, result: Any) -> list[list[int]]:
        return result.sequences_ids

    def _log_probs(self, outputs: list[tuple[Request, list[int]]]) -> list[float]:
        rows = [self.spell(request.prompt + ids) for request, ids in outputs]
        scored = zip(self.generator.score_batch(rows, **SCORING), outputs, strict=True)
        return [sum(result.log_probs[-len(ids) :]) for result, (_, ids) in scored]
