"""Opening and batching CTranslate2 exports, causal or encoder-decoder."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from llmmt.decode.search import Request, Search, fixed_batches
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
    """Each request's index and result. `start` submits one batch without waiting for it."""
    if search.samples:
        raise LlmmtError("CTranslate2 cannot sample as --mbr does. Use the original model.")
    for together in batched(fixed_batches(requests, search, rows), replicas):
        started = [start([requests[index] for index in batch]) for batch in together]
        for index, pending in zip(chain(*together), chain(*started), strict=True):
            yield index, pending.result()
