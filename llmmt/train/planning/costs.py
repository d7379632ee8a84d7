"""Estimates of the memory and time that a way of running a job takes.

They follow from the model's shape; docs/hardware.md gives the formulas.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from llmmt.models.head_loss import slice_tokens
from llmmt.models.size import LOGIT_BYTES, ModelSize
from llmmt.train.engines.zero_config import offloads, pins_host_memory
from llmmt.train.planning.hardware import Hardware
from llmmt.train.planning.plan import Plan, Workload
from llmmt.train.settings import FitSettings

ZeroConfig = dict[str, Any]

_EAGER_ACTIVATIONS = 1.5  # without compiling, every intermediate result is kept
_FOUR_BIT_BYTES = 0.516  # NF4, a byte for each 64 weights, and an fp32 scale for each 256 of those
_SHARE_OF_PEAK, INFERENCE_SHARE_OF_PEAK = 0.5, 0.15
_SAMPLED_ROWS = 128  # with fewer, decoding waits for the weights to be read
_OUTPUT_ROOM = 1.5  # times a sample's usual length
_SELECTIVE_COST = 0.03  # norms, activation functions and dropout run twice
_FP8_GAIN, _FP8_GAIN_WITH_KEPT_WEIGHTS = 1.2, 1.35
_HOST_BYTES_A_SECOND = 10e9
# A pass of this many activations (tokens x width) reaches half of a GPU's rate.
_HALF_RATE_ACTIVATIONS = 4e5
_WAIT_SECONDS = 2e-3  # what a GPU stands idle for, each time that the host has waited for it
_NEGLIGIBLE = 0.02  # of a pass's time


class Choice(NamedTuple):
    """What the planner varies. `Plan` explains the fields."""

    zero_config: ZeroConfig | None
    micro_batch: int
    passes: int
    recompute: int
    selective: bool
    compile: bool
    keeps_fp8_weights: bool


class _Exchange(NamedTuple):
    """A way for ZeRO to sum the ranks' gradients after each pass."""

    value_bytes: int
    all_reduce: bool
    """Otherwise each part goes to its owner alone: fewer bytes, but ZeRO-2 waits for each."""


@dataclass(frozen=True)
class CostModel:
    shape: ModelSize
    work: Workload
    hardware: Hardware
    settings: FitSettings

    @cached_property
    def value_bytes(self) -> int:
        precision, has_bf16 = self.settings.precision, self.hardware.card.bf16_teraflops
        return 2 if precision == "bf16" or (precision == "auto" and has_bf16) else 4

    @property
    def disk(self) -> float:
        """The most bytes on disk: two checkpoints, a third being written, and the result."""
        return self.shape.trainable * (3 * 12 + self.value_bytes)

    def estimate(self, choice: Choice) -> Plan:
        config, shape, count = choice.zero_config, self.shape, self.hardware.count
        offload = config is not None and offloads(config)
        seconds, sent = self._computing_seconds(choice), 0.0
        if config:
            exchange = self._best_exchange(config, seconds)
            seconds += self._exposed_seconds(config, exchange, seconds)
            sent = choice.passes * self._bytes_sent(config, exchange)
            if _zero(config)["stage"] == 2:  # each rank then sends the others its updated weights
                sent += self.value_bytes * shape.trainable * (1 - 1 / count)
            config = _with_exchange(config, exchange)
        passing, sampling = self._pass_memory(choice), self._sampling_memory(config)
        held = self._state_memory(config, choice) | self._alignment_memory()
        return Plan(
            **choice._replace(zero_config=config)._asdict(),
            devices=f"{count} x {self.hardware.name}",
            blocks=shape.blocks,
            offload=offload,
            memory=held | passing | sampling,
            reused=min(sum(passing.values()), sum(sampling.values())),
            available=self.hardware.memory,
            host_memory=self._host_memory(config) if config and offload else 0,
            exchanged=sent,
            seconds=choice.passes * seconds
            + self._sampling_seconds()
            + offload * 16 * shape.trainable / count / _HOST_BYTES_A_SECOND,
        )

    def _state_memory(self, config: ZeroConfig | None, choice: Choice) -> dict[str, float]:
        shape, value, shards = self.shape, self.value_bytes, self.hardware.count
        weights = value * (shape.parameters - shape.quantized) + _FOUR_BIT_BYTES * shape.quantized
        if config and _zero(config)["stage"] == 3:
            gathered = min(shape.parameters, _zero(config).get("stage3_max_live_parameters", 1e9))
            weights = weights / shards + value * gathered
        master = 4 if config or value == 2 else 0
        on_device = not (config and offloads(config))
        return {
            "weights": weights,
            # As they are, and transposed.
            "FP8 weights": 2 * shape.block_weights * choice.keeps_fp8_weights,
            "gradients": 4 * shape.trainable / shards,
            "optimizer": (master + 8) * shape.trainable / shards * on_device,
            # Two buckets being filled, one being sent, and its fp32 copy.
            "exchange buffers": (3 * value + 4) * self._bucket(config) if config else 0,
        }

    def _pass_memory(self, choice: Choice) -> dict[str, float]:
        shape, value = self.shape, self.value_bytes
        tokens = max(choice.micro_batch * self.work.length, self.work.longest)
        growth = 1 if choice.compile else _EAGER_ACTIVATIONS
        block = tokens * value * shape.block_activations * growth
        kept = tokens * value * shape.block_products if choice.selective else block
        inputs = tokens * value * shape.width
        rebuilt = block if choice.recompute else max(0, block - kept)
        # A 4-bit matrix is expanded for each product.
        expanded = 2 * value * shape.largest_block_matrix if shape.quantized else 0
        return {
            "activations": (shape.blocks - choice.recompute) * kept + choice.recompute * inputs,
            # The loss is done with before the backward pass rebuilds a block and its gradients.
            "working": max(
                self._loss_memory(tokens, choice.compile) + 4 * inputs,
                rebuilt + block / 2 + expanded,
            ),
        }

    def _alignment_memory(self) -> dict[str, float]:
        if not (sampling := self.work.sampling):
            return {}
        reference = self.value_bytes * self.shape.trainable * sampling.keeps_reference
        return {"reward model": sampling.reward_bytes, "reference model": reference}

    def _sampling_memory(self, config: ZeroConfig | None) -> dict[str, float]:
        """The decoder takes more if it is free, and works through the samples in turns if not."""
        if not (sampling := self.work.sampling):
            return {}
        shape, value = self.shape, self.value_bytes
        sources = math.ceil(self.work.batch_size / self.hardware.count)
        rows = max(sampling.samples, min(sources * sampling.samples, _SAMPLED_ROWS))
        usual = rows * (sampling.prompt / sampling.samples + _OUTPUT_ROOM * sampling.output)
        tokens = max(usual, sampling.samples * sampling.longest)
        logits = rows * LOGIT_BYTES * shape.vocabulary
        is_sharded = config is not None and _zero(config)["stage"] == 3
        return {
            "KV cache": tokens * value * shape.cached_values + logits,
            "gathered weights": value * shape.parameters * is_sharded,
        }

    def _sampling_seconds(self) -> float:
        """Of one update, with the reference model's pass. The reward's time is left out."""
        if not (sampling := self.work.sampling) or not sampling.every_update:
            return 0
        tokens = sampling.prompt + sampling.samples * sampling.output
        flops = 2 * self.shape.parameters * tokens * self.work.batch_size / self.hardware.count
        slowness = 1 / INFERENCE_SHARE_OF_PEAK + sampling.keeps_reference / _SHARE_OF_PEAK
        return flops * slowness / (self._teraflops * 1e12)

    @property
    def _teraflops(self) -> float:
        card = self.hardware.card
        return (self.value_bytes == 2 and card.bf16_teraflops) or card.fp32_teraflops

    def _loss_memory(self, tokens: int, compiled: bool) -> float:
        shape, value = self.shape, self.value_bytes
        head = shape.vocabulary * shape.width
        gradient = (4 + value) * min(head, shape.largest_parameter)
        if shape.adapted_embeddings:  # PEFT builds the merged matrix and its gradient
            gradient = 3 * value * head
        if not shape.slices_logits:
            return tokens * shape.vocabulary * (3 * value + 12) + gradient
        tokens = min(tokens, slice_tokens(self.hardware.device_type, shape.vocabulary))
        return tokens * shape.vocabulary * (2 * value + (0 if compiled else 8)) + gradient

    def _host_memory(self, config: ZeroConfig) -> float:
        """On each node: fp32 weights and gradients, rounded weights, and AdamW's two moments."""
        shard = self.shape.trainable / self.hardware.count
        buffers = [4 * shard, 4 * shard, self.value_bytes * shard]
        if self.hardware.is_gpu and pins_host_memory(config):  # torch pins whole powers of two
            buffers = [2 ** math.ceil(math.log2(size)) for size in buffers]
        return (sum(buffers) + 8 * shard) * math.ceil(self.hardware.count / self.hardware.nodes)

    def _computing_seconds(self, choice: Choice) -> float:
        shape, teraflops, length = self.shape, self._teraflops, self.work.length
        if self.settings.fp8 and self.hardware.is_gpu:
            teraflops *= _FP8_GAIN_WITH_KEPT_WEIGHTS if choice.keeps_fp8_weights else _FP8_GAIN
        whole = choice.recompute / max(1, shape.blocks)
        flops = shape.flops(length) * (1 + _SELECTIVE_COST * choice.selective * (1 - whole))
        flops += shape.block_flops(length) * whole
        tokens = choice.micro_batch * length + _HALF_RATE_ACTIVATIONS / shape.width
        return tokens * flops / (teraflops * 1e12 * _SHARE_OF_PEAK)

    def _best_exchange(self, config: ZeroConfig, computing: float) -> _Exchange:
        """What the ZeRO file leaves open: fp32 unless it is slow, and then the quicker route.

        Only two ranks may send bf16. Their sum is rounded once, as each gradient already is,
        whereas a ring of more ranks would round again at every hop.
        """
        sizes = [4, self.value_bytes] if self.hardware.count <= 2 else [4]
        if named := config.get("communication_data_type"):
            sizes = [4 if named == "fp32" else 2]
        routes = [_zero(config)["stage"] == 2, False]
        if "use_multi_rank_bucket_allreduce" in _zero(config) and routes[0]:
            routes = [_zero(config)["use_multi_rank_bucket_allreduce"]]

        def cost(exchange: _Exchange) -> float:
            exposed = self._exposed_seconds(config, exchange, computing)
            return exposed + _NEGLIGIBLE * computing * (exchange.value_bytes < 4)

        return min((_Exchange(size, route) for size in sizes for route in routes), key=cost)

    def _bytes_sent(self, config: ZeroConfig, exchange: _Exchange) -> float:
        """By one device, for one pass."""
        size = exchange.value_bytes * self.shape.trainable * (2 if exchange.all_reduce else 1)
        if _zero(config)["stage"] == 3:  # the weights are gathered going forward and backward
            size += 2 * self.value_bytes * self.shape.parameters
        return size * (1 - 1 / self.hardware.count)

    def _exposed_seconds(self, config: ZeroConfig, exchange: _Exchange, computing: float) -> float:
        """The part of a pass's exchange that the backward pass cannot hide."""
        count, waiting = self.hardware.count, 0.0
        sending = self._bytes_sent(config, exchange) / self.hardware.bandwidth
        if _zero(config)["stage"] == 2 and not exchange.all_reduce:
            sending *= count / max(1, count - 1)  # one rank of the ring at a time sends nothing
            waiting = _WAIT_SECONDS * self.shape.trainable / self._bucket(config)
        return max(sending - computing / 2, sending / 10) + waiting

    def _bucket(self, config: ZeroConfig) -> float:
        return min(_zero(config).get("reduce_bucket_size", 5e8), self.shape.trainable)


def _zero(config: ZeroConfig) -> dict[str, Any]:
    return config["zero_optimization"]


def _with_exchange(config: ZeroConfig, exchange: _Exchange) -> ZeroConfig:
    dtype = {"communication_data_type": "fp32" if exchange.value_bytes == 4 else "bf16"}
    route = {"use_multi_rank_bucket_allreduce": exchange.all_reduce}
    return dtype | config | {"zero_optimization": route | _zero(config)}
