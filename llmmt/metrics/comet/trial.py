"""Loads COMET in fp16 only if its scores agree with fp32's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.model import CometModel
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.models.encoders.trial import load_checked

_SCORE_TOLERANCE = 0.005  # half a point of 100, on one segment


def load_checked_comet(
    folder: CometFolder, precision: EncoderPrecision, device: torch.device
) -> tuple[CometModel, torch.dtype]:
    def load(dtype: torch.dtype) -> CometModel:
        return CometModel(folder, dtype, device)

    return load_checked(folder.name, precision, device, load, _scores, _SCORE_TOLERANCE)


def _scores(model: CometModel, texts: Sequence[str]) -> Tensor:
    segments = list(map(Segment, texts, texts[1:], texts[2:]))
    return torch.tensor([[score] for score, _ in model.score(segments)])
