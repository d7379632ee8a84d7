"""Held-out sets: opening them, comparing them, and drawing a default dev split."""

import random
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import Overlap, comparable
from llmmt.corpus.pairs import Corpus, Pair, write_pairs
from llmmt.corpus.sources import named_set
from llmmt.corpus.spec import ReadingSettings
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress
from llmmt.stages.data.gather import Part, Parts

HeldOut = Parts
FEWEST_TO_HOLD_OUT = 20
_MOST_HELD_OUT = 1000
_CANDIDATES_A_PAIR = 20
_RARE_SPLIT_MARK = "dev-split-2"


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


def describe_overlap(dev: Corpus, dev_name: str, tests: Mapping[str, Corpus]) -> list[str]:
    """A warning for each test set that shares sentences with a dev set."""
    held_out, found = Overlap([dev]), []
    for name, test in tests.items():
        shared = [pair in held_out for pair in test.pairs()]
        if any(shared):
            found.append(
                f"{sum(shared):,} of the {len(shared):,} pairs of {name} share a sentence with "
                f"{dev_name}. A model that is chosen on one will score too well on the other."
            )
    return found


def spread_sample(corpus: Corpus, total: int, wanted: int) -> list[Pair]:
    """A seeded random sample of a corpus of `total` pairs, in the corpus's order."""
    chosen = np.zeros(total, bool)
    chosen[np.random.default_rng(0).choice(total, min(total, wanted), replace=False)] = True
    return list(compress(corpus.pairs(), chosen))


def hold_out(corpus: Corpus, total: int, path: Path) -> Corpus:
    """Write the default dev split to `path`, which is in a subfolder of the run's draft."""
    wanted = min(_MOST_HELD_OUT, total // FEWEST_TO_HOLD_OUT)
    draft = path.parent.parent
    if not (draft / "checkpoints").exists():
        (draft / _RARE_SPLIT_MARK).touch()
    # A run that has checkpoints and no mark began on a plain sample, and must go on with it.
    draw = _rarest_pairs if (draft / _RARE_SPLIT_MARK).exists() else spread_sample
    write_pairs(path, draw(corpus, total, wanted))
    return Corpus((path,), corpus.langs, columns=(1, 2))


def _rarest_pairs(corpus: Corpus, total: int, wanted: int) -> list[Pair]:
    """Random pairs whose sentences do not recur or, failing those, that recur least.

    Training loses every pair that shares a side with the dev set, so one "Okay." would take all.
    """
    candidates = list(dict.fromkeys(spread_sample(corpus, total, wanted * _CANDIDATES_A_PAIR)))
    random.Random(0).shuffle(candidates)
    counts = {comparable(side): 0 for pair in candidates for side in pair}
    with progress("choosing a dev set", total, "pairs", iterable=corpus.pairs()) as pairs:
        for pair in pairs:
            for side in counts.keys() & set(map(comparable, pair)):
                counts[side] += 1
    return sorted(candidates, key=lambda pair: sum(counts[comparable(x)] for x in pair))[:wanted]
