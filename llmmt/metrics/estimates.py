"""Quality estimates of a corpus's pairs, stored by content so that none is computed twice."""

from collections.abc import Sequence

import numpy as np

from llmmt.corpus.pairs import Pair
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.shard_store import PairScores, PairsDone, ShardStore
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.runtime.fingerprint import fingerprint


class Estimates(ShardStore):
    """Each target's quality as a translation of its source, in percent."""

    def __init__(self, qe_model: str, precision: EncoderPrecision) -> None:
        self._metric = Comet(qe_model, precision=precision, kind="qe")
        super().__init__("estimates", f"{fingerprint(self._metric.files)}|{precision}")

    def _compute(self, pairs: Sequence[Pair], advance: PairsDone) -> PairScores:
        segments = [Segment(source.strip(), target.strip()) for source, target in pairs]
        known = self._metric.compute(segments, advance)
        return np.array([100 * known[segment].score for segment in segments], np.float32)
