"""Deciding what `--precision auto` means for one model.

bf16 costs most models nothing and ruins a few, such as the small Pythias. No config says which,
so the loss is measured both ways on a few examples.
"""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
import xxhash
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.modeling_layers import GradientCheckpointingLayer

from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_as_stored
from llmmt.models.seq2seq.loading import load_seq2seq
from llmmt.runtime.devices import Precision, compute_dtype
from llmmt.runtime.files import cache_folder, replace_file
from llmmt.runtime.progress import say

Chosen = Literal["bf16", "fp32"]

_MOST_EXAMPLES, _MOST_TOKENS, _LONGEST = 16, 1024, 512
# Rounding moves the mean loss of a sound model by a few thousandths.
_TOLERATED_NATS, _TOLERATED_SHARE = 0.02, 0.01

# Translating measures on fixed text, so that a line's translation never depends on its neighbours.
SAMPLE_TEXTS = (
    "The ferry left an hour late because of the fog, and most of the passengers waited in the "
    "café by the harbour. By the time we reached the island, the last bus had already gone, so we "
    "walked the three kilometres to the village and asked at the bakery for a room.",
    "The committee will publish its report in March. It is expected to recommend lower fares for "
    "students, more frequent trains on weekends, and a review of how the repairs are paid for.",
    "霧のためフェリーは一時間遅れて出発し、乗客の多くは港のそばの喫茶店で待っていた。"
    "島に着いたときには最終バスはもう出ていたので、村まで三キロの道を歩いた。",
    "Der Ausschuss wird seinen Bericht im März veröffentlichen. Er dürfte günstigere Fahrkarten "
    "für Studierende und mehr Züge am Wochenende empfehlen.",
    "El ferri salió con una hora de retraso por la niebla, y casi todos los pasajeros esperaron "
    "en el café del puerto.",
    "委员会将于三月发表报告。预计报告会建议降低学生票价并增加周末的列车班次。",
)


class TokenRows(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any:
        """One example's token ids."""


class Losses(NamedTuple):
    """The mean loss of a token, in nats."""

    bf16: float
    fp32: float

    @property
    def bf16_is_safe(self) -> bool:
        tolerance = max(_TOLERATED_NATS, _TOLERATED_SHARE * self.fp32)
        return abs(self.bf16 - self.fp32) <= tolerance or not math.isfinite(self.fp32)


def choose_precision(
    folder: ModelFolder, wanted: Precision, device: torch.device, examples: Callable[[], TokenRows]
) -> Chosen:
    """`wanted`, with `auto` settled. `examples` is called only if there is a choice to make."""
    if compute_dtype(wanted, device) == torch.float32:
        return "fp32"
    folder = folder.base or folder  # an adapter changes its base too little to matter here
    if wanted == "bf16" or folder.config.get("quantization_config"):  # that has no fp32 form
        return "bf16"
    losses = _cached_losses(folder, _sample(examples(), folder.max_length), device)
    if losses.bf16_is_safe:
        return "bf16"
    say(
        f"Using fp32: in bf16, {folder.name} has loss {losses.bf16:.2f} against {losses.fp32:.2f}. "
        "fp32 is slower and takes more memory; --precision bf16 overrides this."
    )
    return "fp32"


def losses_both_ways(
    folder: ModelFolder, rows: Sequence[Sequence[int]], device: torch.device
) -> Losses:
    """The model stays in host memory, and only one block at a time is copied to the device."""
    if folder.is_seq2seq:
        model = load_seq2seq(folder, torch.float32, torch.device("cpu"))
    else:
        model = load_as_stored(folder)
    ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, -1).to(device)
    return Losses(*(_mean_loss(model, ids, dtype) for dtype in (torch.bfloat16, torch.float32)))


def _sample(examples: TokenRows, max_length: int | None) -> list[list[int]]:
    """A few examples, the same each time, that fill `_MOST_TOKENS` at most when padded."""
    count, rows = len(examples), list[list[int]]()
    for index in np.random.default_rng(0).choice(count, min(count, _MOST_EXAMPLES), replace=False):
        row = [
            int(token) for token in examples[int(index)][: min(_LONGEST, max_length or _LONGEST)]
        ]
        if (len(rows) + 1) * max(map(len, [row, *rows])) <= _MOST_TOKENS:
            rows.append(row)
    return rows


def _cached_losses(folder: ModelFolder, rows: list[list[int]], device: torch.device) -> Losses:
    # By size and time: reading the weights to hash them would cost as much as measuring.
    files = [(str(f.resolve()), f.stat().st_size, f.stat().st_ctime_ns) for f in folder.files]
    key = xxhash.xxh3_128_hexdigest(
        json.dumps([files, rows, device.type, torch.__version__]).encode()
    )
    with suppress(OSError, ValueError):
        return Losses(*json.loads((cache_folder("precision") / key).read_bytes()))
    losses = losses_both_ways(folder, rows, device)
    with suppress(OSError):  # a cache that cannot be written only costs time
        replace_file(cache_folder("precision") / key, json.dumps(losses).encode())
    return losses


@torch.no_grad()
def _mean_loss(model: Any, ids: Tensor, dtype: torch.dtype) -> float:
    """`ids` are padded with -1. An encoder-decoder is scored on copying its source."""
    inputs = {"input_ids": ids.clamp(min=0), "use_cache": False}
    if model.config.is_encoder_decoder:
        inputs["attention_mask"] = (ids >= 0).long()
        ids = ids.clamp(max=model.get_output_embeddings().weight.shape[0] - 1)
        inputs["decoder_input_ids"] = ids.clamp(min=0)

    dtypes = _dtypes_if_loaded_in(model, dtype)
    stored = {tensor: tensor.data for tensor in dtypes}

    def fetch(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            tensor.data = stored[tensor].to(ids.device).to(dtypes[tensor])

    def release(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            tensor.data = stored[tensor]

    blocks = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)]
    hooks = [b.register_forward_pre_hook(lambda b, _: fetch(b.parameters())) for b in blocks]
    hooks += [b.register_forward_hook(lambda b, *_: release(b.parameters())) for b in blocks]
    fetch(stored.keys() - {p for block in blocks for p in block.parameters()})
    logits = model(**inputs).logits
    release(stored)
    for hook in hooks:
        hook.remove()
    total = sum(
        nn.functional.cross_entropy(x[:-1].float(), y[1:], ignore_index=-1, reduction="sum")
        for x, y in zip(logits, ids, strict=True)
    )
    return float(total / (ids[:, 1:] >= 0).sum())


def _dtypes_if_loaded_in(model: Any, dtype: torch.dtype) -> dict[Tensor, torch.dtype]:
    """Some tensors, such as the rotary frequencies, stay in fp32 whatever the weights are."""

    def tensors(module: nn.Module) -> dict[str, Tensor]:
        return dict(chain(module.named_parameters(), module.named_buffers()))

    kind = AutoModelForSeq2SeqLM if model.config.is_encoder_decoder else AutoModelForCausalLM
    with torch.device("meta"):
        empty = tensors(kind.from_config(deepcopy(model.config), dtype=dtype))
    return {x: empty[name].dtype if name in empty else dtype for name, x in tensors(model).items()}
