"""Which attention kernels to use."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

ANY_SHAPE_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which plans anew for every shape."""


@contextmanager
def fastest_attention(device: torch.device, varying_shapes: bool) -> Iterator[None]:
    """cuDNN's attention is the fastest from Hopper on, if shapes do not change."""
    order = list(ANY_SHAPE_KERNELS)
    if device.type == "cuda" and not varying_shapes and torch.cuda.get_device_capability() >= (9,):
        order.insert(0, SDPBackend.CUDNN_ATTENTION)
    with sdpa_kernel(order, set_priority=True):
        yield
