"""Running a CTranslate2 export."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from llmmt.decode.search import Request, Search, Tick, cut, fixed_batches
from llmmt.runtime.devices import Precision
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched

VOCABULARY = "vocabulary.json"
_COMPUTE_TYPES = {"auto": "default", "bf16": "bfloat16", "fp32": "float32"}


def is_ctranslate2(folder: Path) -> bool:
    return any(folder.glob(f"*{VOCABULARY}"))  # an encoder-decoder's has a prefix


def require_ctranslate2() -> None:
    if not find_spec("ctranslate2"):
        raise LlmmtError("CTranslate2 is not installed. Run: pip install ctranslate2")


def open_ctranslate2(kind: Any, folder: Path, precision: Precision) -> Any:
    """`kind` is CTranslate2's `Generator` or its `Translator`."""
    import ctranslate2
    import torch

    gpus = ctranslate2.get_cuda_device_count()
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


def run_on_replicas(
    start: Callable[[list[Request]], list[Any]],
    replicas: int,
    requests: Sequence[Request],
    search: Search,
    rows: int,
) -> Iterator[tuple[int, Any]]:
    """Each request's index and result. `start` sets one batch going, and does not wait for it."""
    if search.samples:
        raise LlmmtError("CTranslate2 cannot sample as --mbr does. Use the original model.")
    for together in batched(fixed_batches(requests, search, rows), replicas):
        started = [start([requests[index] for index in batch]) for batch in together]
        for index, pending in zip(chain(*together), chain(*started), strict=True):
            yield index, pending.result()


class CTranslate2:
    """A `Decoder`, with a replica on each GPU if there are any."""

    def __init__(self, folder: Path, precision: Precision, max_rows: int | None) -> None:
        from ctranslate2 import Generator

        self.generator = open_ctranslate2(Generator, folder, precision)
        self.max_rows = max_rows or 64
        self.vocabulary: list[str] = json.loads((folder / VOCABULARY).read_bytes())

    def spell(self, ids: list[int]) -> list[str]:
        return [self.vocabulary[id_] for id_ in ids]

    def decode(
        self, requests: Sequence[Request], search: Search, stops: frozenset[int], tick: Tick
    ) -> list[list[list[int]]]:
        start = partial(self._start, search=search, stops=stops)
        replicas = self.generator.num_generators
        outputs: list[list[list[int]]] = [[] for _ in requests]
        for index, result in run_on_replicas(start, replicas, requests, search, self.max_rows):
            outputs[index] = [cut(result.sequences_ids[0], requests[index].limit, stops)]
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
