"""Checks an encoder in fp16 against fp32 when a job starts, and falls back if they differ.

fp16 is a GPU's default. A wrong kernel, or a model that overflows in it, then costs only speed.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from llmmt.models.encoders.folder import EncoderFolder, EncoderPrecision
from llmmt.models.encoders.loading import Encoder, load_encoder
from llmmt.models.encoders.sentences import encoder_dtype
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import say

Model = TypeVar("Model")

SAMPLE = (
    "Yes.",
    "The train to Kyoto leaves at 9:45, from the second platform.",
    "京都行きの列車は9時45分に2番ホームから出ます。",
    "Der Zug nach Kyoto fährt um 9.45 Uhr von Gleis 2 ab.",
    "Поезд в Киото отправляется в 9:45 со второй платформы.",
    "It had rained all night, so the river was high and the old bridge was closed. " * 8,
)
"""Short and long texts in several scripts."""
_VECTOR_TOLERANCE = 0.02  # the distance between unit vectors, which bounds a cosine's change


def load_checked(
    name: str,
    precision: EncoderPrecision,
    device: torch.device,
    load: Callable[[torch.dtype], Model],
    probe: Callable[[Model, Sequence[str]], Tensor],
    tolerance: float,
) -> tuple[Model, torch.dtype]:
    """The model and its dtype. `auto` is fp16 only if the model's results hold in it.

    `probe` gives a row for each text or group of texts. No row may move by more than `tolerance`.
    """
    dtype = encoder_dtype(precision, device)
    if precision != "auto" or dtype == torch.float32:
        return load(dtype), dtype
    try:
        expected = probe(load(torch.float32), SAMPLE)
    except torch.OutOfMemoryError:
        expected = None
    if expected is None:
        say(f"{name}: fp16 on, unchecked, because fp32 does not fit on {device}")
        return load(dtype), dtype
    try:
        model = load(dtype)
        gap = (probe(model, SAMPLE) - expected).norm(dim=-1).max().item()
        if gap <= tolerance:
            say(f"{name}: fp16 on (within {gap:.1g} of fp32)")
            return model, dtype
        fault = f"it differs from fp32 by {gap:.2g}"
        del model
    except (RuntimeError, LlmmtError) as error:
        fault = str(error).strip().splitlines()[0]
    say(f"{name}: fp16 off ({fault}). Running in fp32, which is slower")
    return load(torch.float32), torch.float32


def load_checked_encoder(
    folder: EncoderFolder, precision: EncoderPrecision, device: torch.device
) -> Encoder:
    def load(dtype: torch.dtype) -> Encoder:
        return load_encoder(folder, dtype, device)

    return load_checked(folder.name, precision, device, load, _unit_vectors, _VECTOR_TOLERANCE)[0]


def _unit_vectors(encoder: Encoder, texts: Sequence[str]) -> Tensor:
    return torch.nn.functional.normalize(encoder.encode(texts).of(texts))
