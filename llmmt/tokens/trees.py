"""Prompts and their completions as the rows of one forward pass.

In a prefix tree, the tokens that several sequences start with are computed once: the prompt's
template, each source, and the words on which its translations agree.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llmmt.tokens.sequences import Ints

_NARROWEST_ROW = 32


class Completions(NamedTuple):
    """A prompt, and the outputs whose log-probabilities are wanted."""

    prompt: list[int]
    outputs: list[list[int]]
    values: Sequence[float] = ()
    """What the loss knows of each output: its advantage, or its reference log-probability."""


def as_tree(groups: Sequence[Completions], multiple: int = 1) -> dict[str, Ints]:
    """The prefix tree in depth-first order, cut into rows of a `multiple` of tokens.

    Token `i` attends to token `j` if `j <= i < ends[j]`. Those of earlier rows are all on the
    path to its row's first token, and `ancestors` lists that path.
    """
    sequences = _inputs(groups)
    ids: list[int] = []
    positions: list[int] = []
    ends = np.zeros(sum(map(len, sequences)), np.int64)
    paths = [np.zeros(0, np.int64)] * len(sequences)
    earlier, path = list[int](), np.zeros(0, np.int64)
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared = _shared_length(earlier, sequence)
        new = np.arange(len(ids), len(ids) + len(sequence) - shared)
        earlier, path = sequence, np.concatenate([path[:shared], new])
        ids += sequence[shared:]
        positions += range(shared, len(sequence))
        paths[index], ends[path] = path, len(ids)

    # At least one token of padding, to which the shorter lists of ancestors point.
    count, longest = len(ids) + 1, max([_NARROWEST_ROW, *map(len, sequences)])
    width = _round_up(max(2, count / max(2, count // longest)), multiple)
    height = max(2, math.ceil(count / width))  # torch.compile makes a special case of one row
    ends = np.append(ends[: len(ids)], np.arange(len(ids), height * width) + 1)
    above = [np.flatnonzero(ends[:first] > first) for first in range(0, len(ends), width)]
    ancestors = np.full((height, _round_up(max(2, *map(len, above)), multiple)), len(ends) - 1)
    for row, found in zip(ancestors, above, strict=True):
        row[: len(found)] = found
    padding = [0] * (len(ends) - len(ids))
    return {
        "ids": np.reshape(ids + padding, (height, width)),
        "positions": np.reshape(positions + padding, (height, width)),
        "ancestors": ancestors,
        "ends": ends,
        **_predictions(groups, paths),
    }


def as_padded_rows(groups: Sequence[Completions], multiple: int = 1) -> dict[str, Ints]:
    """A row for each output, for the models that cannot attend within a tree."""
    sequences = _inputs(groups)
    width = _round_up(max([2, *map(len, sequences)]), multiple)
    ids = np.zeros((max(1, len(sequences)), width), np.int64)
    for row, sequence in zip(ids, sequences, strict=False):
        row[: len(sequence)] = sequence
    paths = [width * row + np.arange(len(sequence)) for row, sequence in enumerate(sequences)]
    return {"ids": ids, **_predictions(groups, paths)}


def _inputs(groups: Sequence[Completions]) -> list[list[int]]:
    """An output's last token is only predicted."""
    return [group.prompt + output[:-1] for group in groups for output in group.outputs]


def _predictions(groups: Sequence[Completions], paths: Sequence[Ints]) -> dict[str, Ints]:
    """What to predict, given the flat index of each sequence's tokens.

    A distinct prediction is of one of `targets` from one of `picks`, which ascend. Each token of
    each output has its prediction's index in `tokens`, and its output's in `owners`.
    """
    outputs = [output for group in groups for output in group.outputs]
    places = [path[-len(output) :] for path, output in zip(paths, outputs, strict=True)]
    place, target = (np.concatenate([np.zeros(0, np.int64), *x]) for x in (places, outputs))
    distinct, tokens = np.unique(place << 32 | target, return_inverse=True)
    return {
        "picks": distinct >> 32,
        "targets": distinct & 0xFFFFFFFF,
        "tokens": tokens,
        "owners": np.repeat(np.arange(len(outputs)), np.fromiter(map(len, outputs), np.int64)),
    }


def _shared_length(first: list[int], second: list[int]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _round_up(number: float, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
