"""Copies to and from a GPU that do not make the host wait for the work queued there."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

PASSES_AHEAD = {"cpu": 0, "cuda": 1}
"""A GPU is given its next pass before the host learns which outputs the last one ended."""


def upload(values: Any, device: torch.device, dtype: Any = np.int64) -> Tensor:
    """A list or an array as a tensor on `device`. Only a copy from pinned memory is queued."""
    tensor = torch.from_numpy(np.asarray(values, dtype))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Download:
    """Tensors on their way to the host. On a CPU they are not copied, so they must not change."""

    def __init__(self, *tensors: Tensor) -> None:
        self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        device = tensors[0].device
        self._arrival = (
            torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None
        )

    def wait(self) -> list[np.ndarray]:
        """Waits for the work that was queued before the copy, and not for any after it."""
        if self._arrival:
            self._arrival.synchronize()
        return [tensor.numpy() for tensor in self._tensors]
