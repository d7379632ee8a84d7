"""How much device memory a COMET model takes, from its config alone."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from llmmt.metrics.comet.folder import REFERENCELESS, REGRESSION, CometFolder
from llmmt.models.encoders.folder import EncoderPrecision, gpu_batch_tokens

_FEATURES = {REGRESSION: 6, REFERENCELESS: 4}
"""The head's input, in vectors."""
_CPU_BATCH_TOKENS = 16_384  # with 16 threads
_LIVE_VECTORS = 9
"""What a layer holds for each token beside its feed-forward states: Q, K, V and the like."""
_OTHER_PROCESS = 2 << 30
"""A CUDA context and the activations of unbabel-comet, roughly."""


def comet_bytes(folder: CometFolder, precision: EncoderPrecision, on_gpu: bool) -> int:
    """The weights, and the activations of one full batch."""
    if not folder.runs_natively:
        return folder.checkpoint.stat().st_size + _OTHER_PROCESS
    config = folder.encoder_config
    width, inner = config["hidden_size"], config["intermediate_size"]
    size = 2 if precision == "fp16" or (precision == "auto" and on_gpu) else 4
    embeddings = (config["vocab_size"] + config["max_position_embeddings"] + 3) * width
    layer = 4 * width**2 + 2 * width * inner + 9 * width + inner
    widths = [_FEATURES.get(folder.kind, 1) * width, *folder.hparams["hidden_sizes"], 1]
    head = sum((before + 1) * after for before, after in pairwise(widths))
    weights = size * (embeddings + config["num_hidden_layers"] * layer) + 4 * head
    return weights + _activation_bytes(config, size, on_gpu)


def _activation_bytes(config: Mapping[str, Any], size: int, on_gpu: bool) -> int:
    width, inner = config["hidden_size"], config["intermediate_size"]
    tokens = gpu_batch_tokens(width) if on_gpu else _CPU_BATCH_TOKENS
    tokens += config["max_position_embeddings"]  # a batch ends with the sentence that fills it
    return tokens * (size * (_LIVE_VECTORS * width + 2 * inner) + 4 * width)  # the mix is fp32
