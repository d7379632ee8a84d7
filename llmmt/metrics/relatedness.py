"""Detecting outputs that are unrelated to their references, such as noise or misaligned lines."""

import math

import numpy as np

from llmmt.metrics.base import Lines
from llmmt.metrics.ngrams import Floats, ReferenceNgrams, characters

_MOST_LINES, _MOST_CHARACTERS = 500, 500
_ORDERS = 4
_LEAST_SHARE = 2 / 3


def is_unrelated(references: Lines, outputs: Lines) -> bool:
    """Whether outputs resemble their own reference hardly more often than the next line's.

    This is a sign test on evenly spaced lines. The share of lines that are closer to their own
    reference is one half by chance, and well above that for even a poor translation.
    """
    places = range(0, len(outputs) - 1, math.ceil(len(outputs) / _MOST_LINES))
    if not places:
        return False
    sample = [outputs[place] for place in places]
    own, other = (_overlap([references[x + shift] for x in places], sample) for shift in (0, 1))
    closer, decided = int((own > other).sum()), int((own != other).sum())
    # The square root is two standard deviations of `closer`, so a few lines raise no alarm.
    return closer + math.sqrt(decided) < _LEAST_SHARE * decided


def _overlap(references: Lines, outputs: Lines) -> Floats:
    """Each line's shared character 2- to 4-grams, relative to the length of both texts."""
    wanted, offered = (
        characters([line[:_MOST_CHARACTERS] for line in lines]) for lines in (references, outputs)
    )
    matches = ReferenceNgrams([wanted], _ORDERS).matches(offered)[:, 1:].sum(axis=1)
    return matches / np.maximum(wanted.lengths + offered.lengths, 1)
