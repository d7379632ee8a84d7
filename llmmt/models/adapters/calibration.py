"""Starting a QLoRA adapter as a correction of its base's quantization error.

An adapter that starts at zero spends its first updates undoing that error, and a short run never
finishes. This is LoftQ's idea, but with the error measured on real inputs and not on the weights.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from llmmt.models.precision import TokenRows
from llmmt.models.quantization import dequantized_weight, linear_layers

_ROWS, _LONGEST, _MOST_TOKENS = 64, 512, 4096
_ITERATIONS = 3


@torch.no_grad()
def calibrate(model: PreTrainedModel, original: PreTrainedModel, examples: TokenRows) -> None:
    """Set each new adapter in the 4-bit `model` to bring its layer closest to `original`'s.

    It takes one forward pass, in which each layer sees the corrected output of those before it.
    `original` stays in host memory.
    """
    ids = _calibration_batch(examples).to(model.device)
    hooks = [
        layer.register_forward_pre_hook(partial(_correct, exact, ids >= 0))
        for path, exact in linear_layers(original).items()
        if hasattr(layer := model.get_submodule(path), "lora_A")
    ]
    model.eval().base_model(input_ids=ids.clamp(min=0), use_cache=False)
    for hook in hooks:
        hook.remove()


def _calibration_batch(examples: TokenRows) -> Tensor:
    """Examples from all over the data, padded with -1."""
    places = np.random.default_rng(0).choice(len(examples), min(len(examples), _ROWS), False)
    rows = [torch.from_numpy(examples[int(n)][:_LONGEST].astype(np.int64)) for n in places]
    return nn.utils.rnn.pad_sequence(rows[: _MOST_TOKENS // max(map(len, rows))], True, -1)


def _correct(exact: Any, is_token: Tensor, layer: Any, inputs: tuple[Tensor, ...]) -> None:
    """The best low-rank correction is the error, projected on its outputs' main directions."""
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    weight = exact.weight.T if isinstance(exact, Conv1D) else exact.weight
    error = weight.to(down.device).float() - dequantized_weight(layer.base_layer)
    features = inputs[0].flatten(0, -2).float()
    if len(features) == is_token.numel():  # an expert sees only some of the tokens
        features = features * is_token.reshape(-1, 1)
    directions = _main_directions(features @ error.T, len(down))
    correction, rank = directions.T @ error, directions.shape[1]
    # `down` keeps the size of its random start, so that the learning rate means what it did.
    sizes = correction.norm(dim=1) / down[:rank].float().norm(dim=1)
    down[:rank] = torch.where(sizes[:, None] > 0, correction / sizes[:, None], down[:rank])
    up[:, :rank] = directions * sizes / layer.scaling["default"]


def _main_directions(matrix: Tensor, rank: int) -> Tensor:
    """An orthonormal basis for the top right singular vectors, by subspace iteration."""
    basis = torch.randn(matrix.shape[1], rank).to(matrix.device)
    for factor in (matrix, matrix.T) * _ITERATIONS:
        basis = torch.linalg.qr((factor @ basis).cpu()).Q.to(matrix.device)  # thin, so quick
    return basis
