"""The Muon optimizer: each block matrix is updated by its orthogonalised momentum.

AdamW, at a rate of zero, keeps that momentum. So Muon needs no state of its own, and works with
every engine and checkpoint.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from llmmt.models.onednn import linear
from llmmt.train.engines.base import TrainingEngine

_ITERATIONS = 5
# Jordan et al.'s quintic, which takes every singular value near to 1 in few iterations.
_A, _B, _C = 3.4445, -4.7750, 2.0315


def orthogonal(matrix: Tensor) -> Tensor:
    """Nearly U V^T of the matrix's singular value decomposition, by Newton-Schulz iteration."""
    if matrix.ndim > 2:  # a stack of experts
        return torch.stack(list(map(orthogonal, matrix)))
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T
    x = (matrix / matrix.norm().clamp(min=1e-12)).contiguous()
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(_ITERATIONS):
        gram = linear(x, x)
        x = _A * x + linear(_B * gram + _C * linear(gram, gram), x.T)
    return x


@torch.no_grad()
def muon_step(
    engine: TrainingEngine, matrices: Sequence[nn.Parameter], rate: float, decay: float
) -> None:
    for matrix in matrices:
        # This gives the step the size of AdamW's, so that one learning rate serves both.
        scale = 0.2 * math.sqrt(max(matrix.shape[-2:]))
        weight = engine.read(matrix, "weight") * (1 - rate * decay)
        weight.sub_(orthogonal(engine.read(matrix, "exp_avg")), alpha=rate * scale)
        engine.write(matrix, "weight", weight)
        matrix.copy_(weight)
