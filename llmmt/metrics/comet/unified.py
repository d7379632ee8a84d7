"""COMET's unified models, such as CometKiwi, which read a translation joined to its source."""

from collections.abc import Sequence
from itertools import chain

import torch

from llmmt.metrics.comet.cache import Segment, SegmentScore
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.network import Network
from llmmt.models.encoders.sentences import Advance, PackingEncoder, TokenIds

Joined = tuple[str, ...]
"""A translation, then the texts that it is read with."""


class _JoinedEncoder(PackingEncoder[Joined]):
    """Gives each joined input its score, as a vector of one number."""

    def __init__(self, folder: CometFolder, network: Network) -> None:
        super().__init__(
            folder.encoder / "tokenizer.json",
            network.max_tokens,
            network.bert,
            lambda batch: network.regress(network.mixed_firsts(batch))[:, None],
        )
        self._pad_id = network.pad_id
        self._most_joined = network.max_tokens + 2

    def _size(self, item: Joined) -> int:
        return len("".join(item).encode())

    def _token_ids(self, items: list[Joined]) -> list[TokenIds]:
        texts = list(dict.fromkeys(chain.from_iterable(items)))
        known = dict(zip(texts, self._text_ids(texts), strict=True))
        return [self._join([known[text] for text in item]) for item in items]

    def _join(self, parts: Sequence[TokenIds]) -> TokenIds:
        """`<s> a </s></s> b </s>`, cut at the end. Upstream drops any padding token in the text."""
        ids = parts[0].ids.copy()
        for part in parts[1:]:
            ids += [ids[-1], *part.ids[1:]]
        if self._pad_id in ids:
            ids = [token for token in ids if token != self._pad_id]
        is_cut = len(ids) > self._most_joined or any(part.truncated for part in parts)
        return TokenIds(ids[: self._most_joined], is_cut)


class UnifiedModel:
    def __init__(self, folder: CometFolder, dtype: torch.dtype, device: torch.device) -> None:
        network = Network(folder, dtype, device)
        self._reads = network.hparams["input_segments"]
        self._encoder = _JoinedEncoder(folder, network)

    def score(
        self, segments: Sequence[Segment], advance: Advance = lambda share: None
    ) -> list[SegmentScore]:
        inputs = list(map(self._inputs, segments))
        encoded = self._encoder.encode(list(chain.from_iterable(inputs)), advance)
        scores = encoded.vectors.flatten().tolist()
        return [
            SegmentScore(
                sum(scores[encoded.rows[joined]] for joined in own) / len(own),
                not encoded.truncated.isdisjoint(own),
            )
            for own in inputs
        ]

    def _inputs(self, segment: Segment) -> list[Joined]:
        """A model that reads both source and reference scores with each, and with the two."""
        source, output, reference = segment
        if reference is None or "ref" not in self._reads:
            return [(output, source)]
        if "src" not in self._reads:
            return [(output, reference)]
        return [(output, source), (output, reference), (output, source, reference)]
