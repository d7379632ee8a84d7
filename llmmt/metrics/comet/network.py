"""What every kind of COMET model has: an encoder, a mix of its layers and a regression head."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from llmmt.metrics.comet.folder import CometFolder
from llmmt.models.encoders.bert import Bert, PackedSentences, Weights
from llmmt.models.encoders.loading import read_tensors
from llmmt.runtime.errors import LlmmtError

_UNUSED_POSITIONS = 4


def sparsemax(scalars: Tensor) -> Tensor:
    ranked = scalars.sort(descending=True).values
    sums = ranked.cumsum(dim=0)
    support = int((1 + torch.arange(1, len(ranked) + 1) * ranked > sums).sum())
    return (scalars - (sums[support - 1] - 1) / support).clamp(min=0)


class Network:
    """Only the encoder runs in `dtype`. The layer mix and the head are always fp32."""

    def __init__(self, folder: CometFolder, dtype: torch.dtype, device: torch.device) -> None:
        checkpoint, config = read_tensors(folder.checkpoint), folder.encoder_config
        # As in unbabel-comet, the checkpoint's settings win over hparams.yaml, except this one.
        self.hparams = hparams = folder.hparams | checkpoint.get("hyper_parameters", {})
        if folder.hparams["layer_transformation"] == "sparsemax_patch":
            hparams["layer_transformation"] = "softmax"
        try:
            state = checkpoint["state_dict"]
            self.bert = Bert(config, Weights(state, device, dtype), "encoder.model.")
            self._mix = _layer_weights(state, config["num_hidden_layers"] + 1, hparams)
            exact, depth = Weights(state, device, torch.float32), len(hparams["hidden_sizes"]) + 1
            self._head = [exact.affine(f"estimator.ff.{3 * n}") for n in range(depth)]
        except KeyError as error:  # unbabel-comet would go on with random values
            raise LlmmtError(f"{folder.checkpoint} lacks {error}. Copy it again.") from None
        self._activation = getattr(torch.nn, hparams["activations"].title())()
        self._final = getattr(torch.nn, (hparams["final_activation"] or "identity").title())()
        self.pad_id: int = config.get("pad_token_id", 1)
        self.max_tokens: int = config["max_position_embeddings"] - _UNUSED_POSITIONS

    def mixed_states(self, batch: PackedSentences) -> Tensor:
        """The mix of the layers at every token."""
        layers = self.bert.states(batch)
        if self.hparams["layer_norm"]:
            layers = (_standardized(states, batch) for states in layers)
        return self._mixed(layers, len(batch.ids))

    def mixed_firsts(self, batch: PackedSentences) -> Tensor:
        """The mix of the layers at each sentence's first token."""
        if self.hparams["layer_norm"]:  # which takes its mean and variance over every token
            return batch.firsts(self.mixed_states(batch))
        return self._mixed(self.bert.first_states(batch), sum(count for count, _ in batch.runs))

    def regress(self, features: Tensor) -> Tensor:
        """A score for each row."""
        for layer in self._head[:-1]:
            features = self._activation(layer(features))
        return self._final(self._head[-1](features)).flatten()

    def _mixed(self, layers: Iterable[Tensor], rows: int) -> Tensor:
        mixed = torch.zeros(rows, self.bert.width, device=self.bert.device)
        # The mix ends at its last weight that is not zero, so any layers above are never run.
        for weight, states in zip(self._mix, layers, strict=False):
            if weight:
                mixed.add_(states, alpha=weight)
        return mixed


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
