"""What CTranslate2 exports share, causal or encoder-decoder: opening, batching and searching."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from llmmt.decode.search import Hypothesis, OnProgress, Request, Search, cut, fixed_batches
from llmmt.runtime.devices import Precision
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched

VOCABULARY = "vocabulary.json"
SCORING = {"max_input_length": 0, "max_batch_size": 1024, "batch_type": "tokens"}
"""Options of `score_batch`, which holds the logits of a whole batch."""
_COMPUTE_TYPES = {"auto": "default", "bf16": "bfloat16", "fp32": "float32"}


def is_ctranslate2(folder: Path) -> bool:
    return any(folder.glob(f"*{VOCABULARY}"))  # an encoder-decoder's has a prefix


def require_ctranslate2() -> None:
    if not find_spec("ctranslate2"):
        raise LlmmtError("CTranslate2 is not installed. Run: pip install ctranslate2")


def check_search(search: Search) -> None:
    if search.samples and search.epsilon:
        raise LlmmtError(
            "CTranslate2 has no epsilon sampling. Pass --epsilon 0, or use the original model."
        )


def open_ctranslate2(kind: Any, folder: Path, precision: Precision, on_cpu: bool) -> Any:
    """`kind` is CTranslate2's `Generator` or its `Translator`."""
    import ctranslate2
    import torch

    gpus = 0 if on_cpu else ctranslate2.get_cuda_device_count()
    try:
        return kind(
            str(folder),
            device="cuda" if gpus else "cpu",
            device_index=list(range(gpus or 1)),
            compute_type=_COMPUTE_TYPES[precision],
            intra_threads=torch.get_num_threads(),  # left alone, it takes at most four
        )
    except (RuntimeError, ValueError) as error:
        raise LlmmtError(f"CTranslate2 cannot load {folder}: {error}") from None


class CTranslate2Decoder(ABC):
    """A `Decoder`, with a replica on each GPU if there are any."""

    replicas: int
    max_rows: int

    @abstractmethod
    def _start(self, batch: list[Request], stops: frozenset[int], **options: Any) -> list[Any]:
        """Submit one batch without waiting for it."""

    @abstractmethod
    def _ids(self, result: Any) -> list[list[int]]: ...

    @abstractmethod
    def _log_probs(self, outputs: list[tuple[Request, list[int]]]) -> list[float]:
        """From a second pass: the search's own scores include what `cut` drops."""

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: OnProgress
    ) -> list[list[Hypothesis]]:
        check_search(search)
        found: list[list[Hypothesis]] = [[] for _ in requests]
        options = _search_options(search)
        for batches in batched(fixed_batches(requests, search, self.max_rows), self.replicas):
            started = [self._start([requests[i] for i in x], stops, **options) for x in batches]
            outputs = [
                (index, cut(ids, requests[index].limit, stops))
                for index, pending in zip(chain(*batches), chain(*started), strict=True)
                for ids in self._ids(_result(pending))
            ]
            log_probs = [math.nan] * len(outputs)
            if search.log_probs:
                log_probs = self._log_probs([(requests[index], ids) for index, ids in outputs])
            for (index, ids), log_prob in zip(outputs, log_probs, strict=True):
                found[index].append(Hypothesis(ids, log_prob))
            tick(sum(map(len, batches)))
        return found


def _search_options(search: Search) -> dict[str, Any]:
    from ctranslate2 import set_random_seed

    if not search.samples:
        beams = {"beam_size": search.beam, "num_hypotheses": search.n_best}
        return beams | {"length_penalty": search.length_penalty}
    set_random_seed(search.seed % 2**31)  # each replica reads it once, before its first draw
    sampling = {"sampling_topk": 0, "sampling_temperature": search.temperature}
    return sampling | {"beam_size": 1, "num_hypotheses": search.samples}


def _result(pending: Any) -> Any:
    try:
        return pending.result()
    except RuntimeError as error:  # it loads cuBLAS only for the first batch
        raise LlmmtError(
            f"CTranslate2 failed: {error}. On a GPU its wheels need CUDA 12's libraries; "
            'CUDA_VISIBLE_DEVICES="" runs it on the CPU.'
        ) from None
