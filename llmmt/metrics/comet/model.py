"""COMET's regression models, with or without a reference, which embed each text on its own."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from llmmt.metrics.comet.cache import Segment, SegmentScore
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.network import Network
from llmmt.metrics.ngrams import Floats
from llmmt.models.encoders.bert import PackedSentences
from llmmt.models.encoders.sentences import Advance, Encoded, SentenceEncoder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched

_ESTIMATED_AT_ONCE = 1024
_REFERENCE = "Can it be delivered between 10 to 15 minutes?"
# From wmt22-comet-da's maintainer, in https://github.com/Unbabel/COMET/issues/190.
PUBLISHED_SCORES = {
    Segment(
        "10 到 15 分钟可以送到吗", "Can I receive my food in 10 to 15 minutes?", _REFERENCE
    ): 0.8417137,
    Segment(
        "Pode ser entregue dentro de 10 a 15 minutos?",
        "Can you send it for 10 to 15 minutes?",
        _REFERENCE,
    ): 0.7745386,
}
_TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3}


class CometModel:
    def __init__(self, folder: CometFolder, dtype: torch.dtype, device: torch.device) -> None:
        self._network = network = Network(folder, dtype, device)
        self._reads_reference = folder.needs_reference
        tokenizer = folder.encoder / "tokenizer.json"
        # Not a method: in a reference cycle, the weights would stay on the device after `del`.
        pool = partial(_mean_pool, network)
        self.encoder = SentenceEncoder(tokenizer, network.max_tokens, network.bert, pool)
        if folder.is_wmt22_comet_da:
            self._require_published_scores(folder, _TOLERANCES[dtype])

    def score(
        self, segments: Sequence[Segment], advance: Advance = lambda share: None
    ) -> list[SegmentScore]:
        rows = [segment.texts(self._reads_reference) for segment in segments]
        encoded = self.encoder.encode(list(chain.from_iterable(rows)), advance)
        scores = self._estimate(encoded, rows).tolist()
        cut = (not encoded.truncated.isdisjoint(row) for row in rows)
        return list(map(SegmentScore, scores, cut))

    def mutual_scores(
        self, sources: Sequence[str], groups: Sequence[Sequence[str]]
    ) -> list[Floats]:
        """For each source, the score of each candidate (row) against each as reference (column)."""
        encoded = self.encoder.encode([*sources, *chain.from_iterable(groups)])
        tables = []
        for source, texts in zip(sources, groups, strict=True):
            rows = [(source, text, reference) for text in texts for reference in texts]
            tables.append(self._estimate(encoded, rows).view(len(texts), -1))
        return [table.double().cpu().numpy() for table in tables]

    def _estimate(self, encoded: Encoded[str], rows: Sequence[Sequence[str]]) -> Tensor:
        """A score for each row of source, translation and any reference."""
        scores = []
        for part in batched(rows, _ESTIMATED_AT_ONCE):
            source, output, *reference = map(encoded.of, zip(*part, strict=True))
            others = [*reference, source]
            features = [output, others[0]]
            for other in others:
                features += [output * other, (output - other).abs()]
            scores.append(self._network.regress(torch.cat(features, dim=1)))
        return torch.cat(scores)

    def _require_published_scores(self, folder: CometFolder, tolerance: float) -> None:
        found = self.score(list(PUBLISHED_SCORES))
        for (score, _), published in zip(found, PUBLISHED_SCORES.values(), strict=True):
            if not abs(score - published) <= tolerance:
                raise LlmmtError(
                    f"{folder.name} scores {score:.7f} where wmt22-comet-da's published score is "
                    f"{published}. Download it again, or run it with --comet-scorer unbabel. "
                    "If it is another model, give its folder another name."
                )


def _mean_pool(network: Network, batch: PackedSentences) -> Tensor:
    # Upstream zeroes the padding token even where the text itself holds "<pad>".
    is_padding = batch.ids == network.pad_id
    return batch.means(network.mixed_states(batch).masked_fill_(is_padding[:, None], 0))
