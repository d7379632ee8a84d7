"""Trying short cuts against the plain path when a job starts, so a wrong kernel costs only speed.

The trial runs one block of each kind, and the loss, on their inputs from a real micro-batch. A
whole model would take more memory, and its rounding errors would grow with depth and hide a fault.
"""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from llmmt.models.comparison import agrees
from llmmt.models.fast import blocks_of, recompute_blocks
from llmmt.models.head_loss import slice_tokens
from llmmt.runtime.distributed import ProcessGroup
from llmmt.train.shortcuts import FastPath, ShortCut

ON = "on"
# The relative error that rounding explains. A wrong kernel's is near 1 or above.
_TOLERANCES = {torch.float32: 2e-3, torch.bfloat16: 0.1}
_COARSE_TOLERANCE = 0.35  # for FP8, and for experts: rounding sends a few tokens to other ones
_LOSS_TOKENS = 32
_MOST_ROWS = 2**14  # of a gradient, to keep for comparing: a large head's takes gigabytes


class _Call(NamedTuple):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _AllRecordedError(Exception):
    """Ends a forward pass early."""


def try_short_cuts(
    path: FastPath, wanted: Sequence[ShortCut], sample: dict[str, Tensor], group: ProcessGroup
) -> dict[str, str]:
    """Switch on those of `wanted` that agree with the plain path on every rank.

    Returns ON for each of them, and for each other one the reason.
    """
    path.objective.eval()  # a short cut may draw other dropout masks
    trial = _Trial(path, sample, with_blocks=bool(set(wanted) - {ShortCut.SLICED_LOSS}))

    def problem_with(short_cuts: Collection[ShortCut]) -> str | None:
        return next(filter(None, group.gather(trial.problem_with(short_cuts))), None)

    verdicts = dict.fromkeys(wanted, ON)
    if wanted and problem_with(wanted):  # all at once first: each set is a graph to compile
        kept: list[ShortCut] = []
        for short_cut in wanted:
            verdicts[short_cut] = problem_with([*kept, short_cut]) or ON
            kept += [short_cut] if verdicts[short_cut] == ON else []
    path.switch([short_cut for short_cut in wanted if verdicts[short_cut] == ON])
    return {short_cut.value: verdict for short_cut, verdict in verdicts.items()}


class _Trial:
    def __init__(self, path: FastPath, sample: dict[str, Tensor], with_blocks: bool) -> None:
        self._path, self._sample = path, sample
        self._blocks = _one_of_each_kind(path) if with_blocks else []

    @cached_property
    def _plain(self) -> tuple[list[_Call], list[Tensor]]:
        calls = self._record_calls([])
        return calls, self._results(calls)

    def problem_with(self, short_cuts: Collection[ShortCut]) -> str | None:
        try:
            return self._problem_with(short_cuts)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # compilers and kernels raise every kind
            return f"it fails ({type(error).__name__}: {' '.join(str(error).split())[:200]})"

    def _problem_with(self, short_cuts: Collection[ShortCut]) -> str | None:
        path, (calls, expected) = self._path, self._plain
        if ShortCut.VARIABLE_LENGTH in short_cuts:  # blocks then take other arguments
            calls = self._record_calls([ShortCut.VARIABLE_LENGTH])
        path.switch(short_cuts)
        if path.fp8:
            path.fp8.calibrate(lambda: self._results(calls))
            path.fp8.begin_update(loss_weight=1)
        weights = [p for block in self._blocks for p in block.parameters()]
        is_coarse = path.fp8 or any(p.ndim > 2 for p in weights)
        dtype = next(p.dtype for p in path.objective.parameters() if p.requires_grad)
        tolerance = _COARSE_TOLERANCE if is_coarse else _TOLERANCES[dtype]
        if not _all_agree(self._results(calls), expected, tolerance):
            return "its results differ from the plain path's"
        path.objective.train()
        try:
            once, again = (self._results(calls[: len(self._blocks)]) for _ in range(2))
        finally:
            path.objective.eval()
        return None if _all_agree(once, again, tolerance) else "its dropout ignores the seed"

    def _record_calls(self, short_cuts: Collection[ShortCut]) -> list[_Call]:
        """What the chosen blocks are called with, and random inputs for the loss."""
        path, calls = self._path, []
        path.switch(short_cuts)
        recompute_blocks(path.objective, 0)

        def record(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            args, kwargs = tree_map_only(Tensor, _detached, (args, kwargs))
            calls.append(_Call(block, args, kwargs))
            if len(calls) == len(self._blocks):
                raise _AllRecordedError

        with ExitStack() as stack, path.kernels(), suppress(_AllRecordedError):
            # Gradients are on, to show which inputs need them, but nothing is kept for them.
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_nothing, _nothing))
            for block in self._blocks:
                stack.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
            if self._blocks:
                path.objective(**self._sample)
        if path.head and path.head.adapted_head is None:
            weight, generator = path.head.weight, torch.Generator().manual_seed(0)
            step, real = slice_tokens(weight.device.type, len(weight)), len(self._sample["targets"])
            # A compiled kernel is tuned for the size that it first sees.
            tokens = max(_LOSS_TOKENS, min(real, step) * path.plan.compile)
            if weight.is_cuda and 2 * real > step:  # a second slice must add to the first
                tokens = step + _LOSS_TOKENS
            hidden = torch.randn(tokens, weight.shape[1], generator=generator).to(weight)
            targets = torch.randint(min(len(weight), _MOST_ROWS), (tokens,), generator=generator)
            calls.append(_Call(path.head, (hidden, targets.to(weight.device)), {}))
        return calls

    def _results(self, calls: list[_Call]) -> list[Tensor]:
        return [result for call in calls for result in self._output_and_gradients(call)]

    def _output_and_gradients(self, call: _Call) -> list[Tensor]:
        path, weights = self._path, [p for p in call.module.parameters() if p.requires_grad]
        sums = {weight: torch.zeros_like(weight, dtype=torch.float32) for weight in weights}
        path.sum_gradients_in(sums.get)
        hidden, *_ = (x for x in tree_leaves((call.args, call.kwargs)) if _is_float(x))
        hidden.requires_grad_()
        for _ in range(2):  # the second pass must add to the first
            with torch.random.fork_rng([hidden.device] if hidden.is_cuda else []), path.kernels():
                torch.manual_seed(0)
                noise = torch.randn_like(hidden)
                # Copies, because a block may write to its inputs.
                args, kwargs = tree_map_only(Tensor, torch.clone, (call.args, call.kwargs))
                output = tree_leaves(call.module(*args, **kwargs))[0]
                # The head gives a summed loss, or a log-probability for each token.
                d_output = {0: None, 1: noise[:, 0]}.get(output.ndim, noise)
                d_hidden, *gradients = torch.autograd.grad(
                    output, [hidden, *weights], d_output, allow_unused=True
                )
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None:
                    sums[weight] += gradient
        # Together, since some gradients, such as the key bias's, are nothing but rounding noise.
        vectors = [total.flatten() for total in sums.values() if total.ndim < 2]
        matrices = [total[:_MOST_ROWS].clone() for total in sums.values() if total.ndim >= 2]
        return [output.detach(), d_hidden, *matrices, *([torch.cat(vectors)] if vectors else [])]


def _one_of_each_kind(path: FastPath) -> list[nn.Module]:
    kinds: dict[Any, nn.Module] = {}
    for number, block in enumerate(blocks_of(path.objective)):
        shapes = tuple((p.shape, p.requires_grad) for p in block.parameters())
        kinds.setdefault((type(block), shapes, number < path.plan.recompute), block)
    return list(kinds.values())


def _all_agree(actual: list[Tensor], expected: list[Tensor], tolerance: float) -> bool:
    return all(agrees(*pair, tolerance) for pair in zip(actual, expected, strict=True))


def _detached(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _nothing(_tensor: Any) -> Any:
    return None
