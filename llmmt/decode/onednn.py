"""Faster linear layers on a CPU, with the model left as it is."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

_WEIGHTS_WORTH_IT = 2**17


def fast_linear_layers(model: Any) -> AbstractContextManager[Any]:
    """Use the oneDNN kernel that torch.compile picks: on AMD cores, twice as fast as MKL's."""
    plain = model.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    usable = model.device.type == "cpu" and plain and torch.backends.mkldnn.is_available()
    return _OneDnn() if usable else nullcontext()


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is linear and len(args) == 3 and args[1].numel() >= _WEIGHTS_WORTH_IT:
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **kwargs or {})
