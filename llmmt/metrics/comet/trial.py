"""Loads COMET in fp16 only if its scores agree with fp32's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.folder import UNIFIED, CometFolder
from llmmt.metrics.comet.model import CometModel
from llmmt.metrics.comet.unified import UnifiedModel
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.models.encoders.trial import load_checked

NativeModel = CometModel | UnifiedModel
_SCORE_TOLERANCE = 0.005  # half a point of 100, on one segment


def load_checked_comet(
    folder: CometFolder, precision: EncoderPrecision, device: torch.device
) -> tuple[NativeModel, torch.dtype]:
    def load(dtype: torch.dtype) -> NativeModel:
        return (UnifiedModel if folder.kind == UNIFIED else CometModel)(folder, dtype, device)

    return load_checked(folder.name, precision, device, load, _scores, _SCORE_TOLERANCE)


def _scores(model: NativeModel, texts: Sequence[str]) -> Tensor:
    segments = list(map(Segment, texts, texts[1:], texts[2:]))
    return torch.tensor([[score] for score, _ in model.score(segments)])
