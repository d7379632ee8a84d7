"""Running an encoder-decoder's CTranslate2 export."""

import json
from pathlib import Path
from typing import Any

from llmmt.decode.ct2 import SCORING, CTranslate2Decoder, open_ctranslate2
from llmmt.decode.search import Request
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.runtime.devices import Precision


class Seq2SeqCTranslate2(CTranslate2Decoder):
    def __init__(
        self,
        folder: Path,
        defaults: GenerationDefaults,
        precision: Precision,
        max_rows: int | None,
        on_cpu: bool = False,
    ) -> None:
        from ctranslate2 import Translator

        self.translator = open_ctranslate2(Translator, folder, precision, on_cpu)
        self.replicas, self.max_rows = self.translator.num_translators, max_rows or 256
        self._defaults = defaults
        # One shared vocabulary, or the source's and then the target's.
        tables = [
            json.loads(file.read_bytes()) for file in sorted(folder.glob("*_vocabulary.json"))
        ]
        self.source_tokens, self.target_tokens = tables[0], tables[-1]
        self._target_ids = {token: id_ for id_, token in enumerate(self.target_tokens)}

    def _start(self, batch: list[Request], stops: frozenset[int], **options: Any) -> list[Any]:
        forced, source, target = self._defaults.forced, self.source_tokens, self.target_tokens
        openings = [[target[id_] for id_ in request.prompt[:forced]] for request in batch]
        return self.translator.translate_batch(
            [[source[id_] for id_ in request.prompt[forced:]] for request in batch],
            target_prefix=openings if forced else None,
            asynchronous=True,
            suppress_sequences=[[target[id_]] for id_ in self._defaults.banned],
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=max(request.limit for request in batch),
            return_end_token=True,
            **options,
        )

    def _ids(self, result: Any) -> list[list[int]]:
        return [[self._target_ids[token] for token in tokens] for tokens in result.hypotheses]

    def _log_probs(self, outputs: list[tuple[Request, list[int]]]) -> list[float]:
        forced = self._defaults.forced
        sources = [[self.source_tokens[id_] for id_ in x.prompt[forced:]] for x, _ in outputs]
        targets = [[self.target_tokens[id_] for id_ in ids] for _, ids in outputs]
        scored = zip(self.translator.score_batch(sources, targets, **SCORING), targets, strict=True)
        # It adds an end token of its own, and forced tokens were not the model's choice.
        return [sum(result.log_probs[forced : len(target)]) for result, target in scored]
