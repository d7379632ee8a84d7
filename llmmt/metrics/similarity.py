"""Cosines between the two sides of pairs, stored by content so that none is computed twice."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from llmmt.corpus.pairs import Pair
from llmmt.metrics.shard_store import PairScores, PairsDone, ShardStore
from llmmt.models.encoders.folder import EncoderFolder, EncoderPrecision
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.fingerprint import fingerprint

if TYPE_CHECKING:
    from llmmt.models.encoders.loading import Encoder

Cosines = PairScores


class Similarity(ShardStore):
    """The encoder is loaded only when a cosine is not in the store."""

    def __init__(self, folder: EncoderFolder, precision: EncoderPrecision) -> None:
        self._folder, self._precision = folder, precision
        super().__init__("cosines", f"{fingerprint(folder.files)}|{folder.head}|{precision}")

    def cosines(self, pairs: Sequence[Pair]) -> Cosines:
        return self.scores(pairs)

    @cached_property
    def _encoder(self) -> "Encoder":
        from llmmt.models.encoders.trial import load_checked_encoder

        return load_checked_encoder(self._folder, self._precision, default_device())

    def _compute(self, pairs: Sequence[Pair], advance: PairsDone) -> Cosines:
        import torch

        texts = list(chain.from_iterable(pairs))
        encoded = self._encoder.encode(texts, lambda share: advance(share * len(pairs)))
        sources, targets = map(encoded.of, zip(*pairs, strict=True))
        cosines = torch.cosine_similarity(sources, targets).clamp(-1, 1).cpu().numpy()
        if not np.isfinite(cosines).all():
            raise LlmmtError(
                f"{self._folder.name} gave a vector that is not a number. "
                "Use --precision fp32, or copy the model again."
            )
        return cosines
