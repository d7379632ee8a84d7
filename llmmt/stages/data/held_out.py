"""Held-out sets: naming them in a job, and drawing one from a corpus that has none."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus, Pair, write_pairs
from llmmt.corpus.sources import named_set
from llmmt.corpus.spec import ReadingSettings
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.gather import Part, Parts

HeldOut = Parts
FEWEST_TO_HOLD_OUT = 20
_MOST_HELD_OUT = 1000


def open_held_out(
    parts: Sequence[Part], langs: Langs | None, reading: ReadingSettings | None = None
) -> list[tuple[Part, Corpus]]:
    """A public set counts in all its directions. A file is in `langs` unless it names its own."""
    reading, opened = reading or ReadingSettings(), []
    for part in parts:
        entry, own = None if part.langs else named_set(part.corpus), part.langs or langs
        if not (directions := entry.directions if entry else [own] if own else []):
            example = f'{{"corpus": "{part.corpus[0]}", "langs": "en-ja"}}'
            raise LlmmtError(f"held_out: say which languages {part} has, as in '{example}'.")
        opened += [(part, reading.open_other(part, direction)) for direction in directions]
    return opened


def spread_sample(corpus: Corpus, total: int, wanted: int) -> list[Pair]:
    """From all over a corpus of `total` pairs, and the same each time."""
    chosen = np.zeros(total, bool)
    chosen[np.random.default_rng(0).choice(total, min(total, wanted), replace=False)] = True
    return list(compress(corpus.pairs(), chosen))


def hold_out(corpus: Corpus, total: int, path: Path) -> Corpus:
    write_pairs(
        path, spread_sample(corpus, total, min(_MOST_HELD_OUT, total // FEWEST_TO_HOLD_OUT))
    )
    return Corpus((path,), corpus.langs, columns=(1, 2))
