"""COMET's regression models, run from Unbabel's checkpoints."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from llmmt.metrics.comet.cache import Segment, SegmentScore
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.ngrams import Floats
from llmmt.models.encoders.bert import Bert, PackedSentences, Weights
from llmmt.models.encoders.loading import read_tensors
from llmmt.models.encoders.sentences import Advance, Encoded, SentenceEncoder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched

# unbabel-comet's defaults for what a checkpoint omits. wmt22-comet-da sets the first two.
_CLASS_DEFAULTS = {
    "layer_transformation": "softmax",
    "layer_norm": True,
    "hidden_sizes": [3072, 1024],
    "activations": "Tanh",
    "final_activation": None,
}
_UNUSED_POSITIONS = 4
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


def sparsemax(scalars: Tensor) -> Tensor:
    ranked = scalars.sort(descending=True).values
    sums = ranked.cumsum(dim=0)
    support = int((1 + torch.arange(1, len(ranked) + 1) * ranked > sums).sum())
    return (scalars - (sums[support - 1] - 1) / support).clamp(min=0)


class CometModel:
    """Only the encoder runs in `dtype`. The layer mix and the estimator are always fp32."""

    def __init__(self, folder: CometFolder, dtype: torch.dtype, device: torch.device) -> None:
        checkpoint, config = read_tensors(folder.checkpoint), folder.encoder_config
        # As in unbabel-comet, the checkpoint's settings win over hparams.yaml, except this one.
        hparams = _CLASS_DEFAULTS | folder.hparams | checkpoint.get("hyper_parameters", {})
        if folder.hparams.get("layer_transformation") == "sparsemax_patch":
            hparams["layer_transformation"] = "softmax"
        try:
            state = checkpoint["state_dict"]
            self._bert = Bert(config, Weights(state, device, dtype), "encoder.model.")
            self._mix = _layer_weights(state, config["num_hidden_layers"] + 1, hparams)
            exact, depth = Weights(state, device, torch.float32), len(hparams["hidden_sizes"]) + 1
            self._estimator = [exact.affine(f"estimator.ff.{3 * n}") for n in range(depth)]
        except KeyError as error:  # unbabel-comet would go on with random values
            raise LlmmtError(f"{folder.checkpoint} lacks {error}. Copy it again.") from None
        self._activation = getattr(torch.nn, hparams["activations"].title())()
        self._final = getattr(torch.nn, (hparams["final_activation"] or "identity").title())()
        self._standardize, self._pad_id = hparams["layer_norm"], config.get("pad_token_id", 1)
        limit = config["max_position_embeddings"] - _UNUSED_POSITIONS
        tokenizer = folder.encoder / "tokenizer.json"
        self.encoder = SentenceEncoder(tokenizer, limit, self._bert, self._pool)
        if folder.is_wmt22_comet_da:
            self._require_published_scores(folder, _TOLERANCES[dtype])

    def score(
        self, segments: Sequence[Segment], advance: Advance = lambda share: None
    ) -> list[SegmentScore]:
        encoded = self.encoder.encode(list(chain.from_iterable(segments)), advance)
        scores = self._estimate(encoded, segments).tolist()
        cut = (not encoded.truncated.isdisjoint(segment) for segment in segments)
        return list(map(SegmentScore, scores, cut))

    def mutual_scores(
        self, sources: Sequence[str], groups: Sequence[Sequence[str]]
    ) -> list[Floats]:
        """For each source, the score of each candidate (row) against each as reference (column)."""
        encoded = self.encoder.encode([*sources, *chain.from_iterable(groups)])
        tables = []
        for source, texts in zip(sources, groups, strict=True):
            segments = [Segment(source, text, reference) for text in texts for reference in texts]
            tables.append(self._estimate(encoded, segments).view(len(texts), -1))
        return [table.double().cpu().numpy() for table in tables]

    def _pool(self, batch: PackedSentences) -> Tensor:
        mixed = torch.zeros(len(batch.ids), self._bert.width, device=self._bert.device)
        # The mix ends at its last weight that is not zero, so any layers above are never run.
        for weight, states in zip(self._mix, self._bert.states(batch), strict=False):
            if weight:
                mixed.add_(
                    _standardized(states, batch) if self._standardize else states, alpha=weight
                )
        # Upstream zeroes the padding token even where the text itself holds "<pad>".
        return batch.means(mixed.masked_fill_((batch.ids == self._pad_id)[:, None], 0))

    def _estimate(self, encoded: Encoded, segments: Sequence[Segment]) -> Tensor:
        scores = []
        for part in batched(segments, _ESTIMATED_AT_ONCE):
            source, output, reference = map(encoded.of, zip(*part, strict=True))
            to_reference = output * reference, (output - reference).abs()
            to_source = output * source, (output - source).abs()
            features = torch.cat([output, reference, *to_reference, *to_source], dim=1)
            for layer in self._estimator[:-1]:
                features = self._activation(layer(features))
            scores.append(self._final(self._estimator[-1](features)).flatten())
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


def _layer_weights(
    state: Mapping[str, Tensor], layers: int, hparams: Mapping[str, Any]
) -> list[float]:
    names = [f"layerwise_attention.scalar_parameters.{n}" for n in range(layers)]
    scalars = torch.cat([state[name] for name in names]).float()
    sparse = hparams["layer_transformation"] == "sparsemax"
    shares = sparsemax(scalars) if sparse else scalars.softmax(dim=0)
    used = int(shares.nonzero().max()) + 1
    return (shares[:used] * state["layerwise_attention.gamma"]).tolist()


def _standardized(states: Tensor, batch: PackedSentences) -> Tensor:
    """Each sentence's values, over all its tokens, at mean 0 and variance 1."""
    runs = batch.split(states.float())
    normed = [torch.nn.functional.layer_norm(run, run.shape[1:], eps=1e-12) for run in runs]
    return torch.cat([run.flatten(0, 1) for run in normed])
