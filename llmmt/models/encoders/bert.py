"""BERT and XLM-RoBERTa for inference, on sentences laid end to end with no padding.

Attention runs on each run of equally long sentences, so it needs no mask, and the same code
reaches the fused kernels on a GPU and on the CPU.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import sdpa_kernel

from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.models.onednn import linear


class PackedSentences(NamedTuple):
    ids: Tensor
    runs: list[tuple[int, int]]
    """How many sentences there are of each length, as (sentences, length), in order."""

    def split(self, tokens: Tensor) -> list[Tensor]:
        """A value for each token, as one sentences-by-length view for each run."""
        parts = tokens.split([count * length for count, length in self.runs])
        return [part.unflatten(0, run) for part, run in zip(parts, self.runs, strict=True)]

    def firsts(self, states: Tensor) -> Tensor:
        return torch.cat([run[:, 0] for run in self.split(states)])

    def means(self, states: Tensor) -> Tensor:
        return torch.cat([run.mean(dim=1, dtype=torch.float32) for run in self.split(states)])


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor, gelu: bool = False) -> Tensor:
        return linear(inputs, *self, gelu)


class Weights:
    """A checkpoint's tensors. Asking for one that it lacks is a KeyError, never a random value."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype):
        self.tensors, self.device, self.dtype = tensors, device, dtype

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name].to(self.device, self.dtype)

    def affine(self, name: str) -> Affine:
        return Affine(self[f"{name}.weight"], self[f"{name}.bias"])


class _Layer:
    def __init__(self, weights: Weights, name: str) -> None:
        self.query = weights.affine(f"{name}.attention.self.query")
        self.key = weights.affine(f"{name}.attention.self.key")
        self.value = weights.affine(f"{name}.attention.self.value")
        self.attended = weights.affine(f"{name}.attention.output.dense")
        self.attended_norm = weights.affine(f"{name}.attention.output.LayerNorm")
        self.widen = weights.affine(f"{name}.intermediate.dense")
        self.narrow = weights.affine(f"{name}.output.dense")
        self.norm = weights.affine(f"{name}.output.LayerNorm")


class Bert:
    def __init__(self, config: Mapping[str, Any], weights: Weights, prefix: str = "") -> None:
        self.width: int = config["hidden_size"]
        self.device = weights.device
        self._heads = config["num_attention_heads"]
        self._epsilon = config.get("layer_norm_eps", 1e-12)
        self._pad_id = None if config["model_type"] == "bert" else config.get("pad_token_id", 1)
        self._words = weights[f"{prefix}embeddings.word_embeddings.weight"]
        self._positions = weights[f"{prefix}embeddings.position_embeddings.weight"]
        self._first_type = weights[f"{prefix}embeddings.token_type_embeddings.weight"][0]
        self._input_norm = weights.affine(f"{prefix}embeddings.LayerNorm")
        depth = config["num_hidden_layers"]
        self._layers = [_Layer(weights, f"{prefix}encoder.layer.{n}") for n in range(depth)]

    def states(self, batch: PackedSentences) -> Iterator[Tensor]:
        """The embeddings, then each layer's output. A layer runs only when it is asked for."""
        states = self._embed(batch)
        yield states
        for layer in self._layers:
            states = self._apply(layer, states, batch)
            yield states

    def first_states(self, batch: PackedSentences) -> Iterator[Tensor]:
        """`states` at each sentence's first token, the only one that the last layer computes."""
        states = self._embed(batch)
        yield batch.firsts(states)
        for layer in self._layers[:-1]:
            states = self._apply(layer, states, batch)
            yield batch.firsts(states)
        yield self._apply(self._layers[-1], states, batch, first_token_only=True)

    def last_states(self, batch: PackedSentences, first_token_only: bool) -> Tensor:
        states = self._embed(batch)
        for layer in self._layers:
            states = self._apply(
                layer, states, batch, first_token_only and layer is self._layers[-1]
            )
        return states

    def _embed(self, batch: PackedSentences) -> Tensor:
        if self._pad_id is None:
            counted = torch.ones_like(batch.ids)
            positions = self._running_count(counted, batch) - 1
        else:  # RoBERTa counts on from its padding id, and skips that token even in the text
            counted = (batch.ids != self._pad_id).long()
            positions = self._running_count(counted, batch) * counted + self._pad_id
        summed = self._words[batch.ids] + self._first_type + self._positions[positions]
        return self._normalize(summed, self._input_norm)

    def _apply(
        self, layer: _Layer, states: Tensor, batch: PackedSentences, first_token_only: bool = False
    ) -> Tensor:
        keys, values = (self._by_head(part(states), batch) for part in (layer.key, layer.value))
        if first_token_only:
            states = batch.firsts(states)
            batch = batch._replace(runs=[(count, 1) for count, _ in batch.runs])
        queries = self._by_head(layer.query(states), batch)
        with sdpa_kernel(ANY_SHAPE_KERNELS):
            runs = list(map(functional.scaled_dot_product_attention, queries, keys, values))
        flat = [run.transpose(1, 2).reshape(-1, self.width) for run in runs]
        attended = layer.attended(torch.cat(flat) if len(flat) > 1 else flat[0])
        states = self._normalize(attended.add_(states), layer.attended_norm)
        changed = layer.narrow(layer.widen(states, gelu=True))
        return self._normalize(changed.add_(states), layer.norm)

    def _by_head(self, states: Tensor, batch: PackedSentences) -> list[Tensor]:
        return [run.transpose(1, 2) for run in batch.split(states.unflatten(1, (self._heads, -1)))]

    def _normalize(self, states: Tensor, norm: Affine) -> Tensor:
        return functional.layer_norm(states, [self.width], norm.weight, norm.bias, self._epsilon)

    @staticmethod
    def _running_count(counted: Tensor, batch: PackedSentences) -> Tensor:
        return torch.cat([run.cumsum(dim=1).flatten() for run in batch.split(counted)])
