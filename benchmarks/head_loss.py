"""The sliced loss against torch's `linear_cross_entropy` (2.13 and later), and whole logits.

python benchmarks/head_loss.py TOKENS WIDTH VOCABULARY
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.profiler import profile

from llmmt.models.head_loss import HeadLoss, slice_tokens
from llmmt.runtime.devices import compute_dtype, default_device

Loss = Callable[[Tensor, Tensor], Tensor]


def contenders(head: nn.Linear, device: torch.device) -> dict[str, Loss]:
    def whole(hidden: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(head(hidden).float(), targets, reduction="sum")

    def chunked(options: object, hidden: Tensor, targets: Tensor) -> Tensor:
        return functional.linear_cross_entropy(
            hidden, head.weight, targets, reduction="sum", options=options
        )

    sliced = HeadLoss(head)
    sliced.compile_kernel(device.type == "cuda")
    losses: dict[str, Loss] = {"llmmt": sliced, "whole logits": whole}
    if options := getattr(nn, "LinearCrossEntropyOptions", None):
        rows = slice_tokens(device.type, head.out_features)
        losses["torch, its own chunks"] = partial(chunked, options())
        same = options(batch_chunk_size=rows, chunking_method=None)
        losses["torch, llmmt's slices"] = partial(chunked, same)
    return losses


def peak_bytes(run: Callable[[], None], device: torch.device) -> int:
    """Beyond what is held before the run."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    with profile(profile_memory=True) as profiler:
        run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(changes).cumsum(0).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tokens", "width", "vocabulary"):
        parser.add_argument(name, type=int)
    size, device = parser.parse_args(), default_device()
    place = {"device": device, "dtype": compute_dtype("auto", device)}
    head = nn.Linear(size.width, size.vocabulary, bias=False, **place)
    hidden = torch.randn(size.tokens, size.width, requires_grad=True, **place)
    targets = torch.randint(size.vocabulary, (size.tokens,), device=device)
    for name, loss in contenders(head, device).items():

        def run(loss: Loss = loss) -> None:
            torch.autograd.grad(loss(hidden, targets), (hidden, head.weight))[0].sum().item()

        peak, seconds = peak_bytes(run, device), []
        for _ in range(3):
            started = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - started)
        print(f"{name:<24}{1000 * min(seconds):>9,.1f} ms{peak / 2**20:>9,.0f} MiB")


if __name__ == "__main__":
    main()
