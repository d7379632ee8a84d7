"""Running an encoder-decoder's CTranslate2 export."""

import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from llmmt.decode.ct2 import open_ctranslate2, run_on_replicas
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search, cut
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.runtime.devices import Precision


class Seq2SeqCTranslate2:
    """A `Decoder`, with a replica on each GPU if there are any."""

    def __init__(
        self,
        folder: Path,
        defaults: GenerationDefaults,
        precision: Precision,
        max_rows: int | None,
    ) -> None:
        from ctranslate2 import Translator

        self.translator = open_ctranslate2(Translator, folder, precision)
        self._defaults, self._max_rows = defaults, max_rows or 256
        # One shared vocabulary, or the source's and then the target's.
        tables = [
            json.loads(file.read_bytes()) for file in sorted(folder.glob("*_vocabulary.json"))
        ]
        self.source_tokens, self.target_tokens = tables[0], tables[-1]
        self._target_ids = {token: id_ for id_, token in enumerate(self.target_tokens)}

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        start, replicas = partial(self._start, search=search), self.translator.num_translators
        outputs: list[list[Hypothesis]] = [[] for _ in requests]
        for index, result in run_on_replicas(start, replicas, requests, search, self._max_rows):
            ids = [self._target_ids[token] for token in result.hypotheses[0]]
            outputs[index] = [Hypothesis(cut(ids, requests[index].limit, stops), math.nan)]
            tick(1)
        return outputs

    def _start(self, batch: list[Request], search: Search) -> list[Any]:
        forced, source, target = self._defaults.forced, self.source_tokens, self.target_tokens
        openings = [[target[id_] for id_ in request.prompt[:forced]] for request in batch]
        return self.translator.translate_batch(
            [[source[id_] for id_ in request.prompt[forced:]] for request in batch],
            target_prefix=openings if forced else None,
            asynchronous=True,
            beam_size=search.beam,
            length_penalty=search.length_penalty,
            suppress_sequences=[[target[id_]] for id_ in self._defaults.banned],
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=max(request.limit for request in batch),
            return_end_token=True,
        )
