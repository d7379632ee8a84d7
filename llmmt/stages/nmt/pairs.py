"""From a corpus to an encoder-decoder's pairs on disk, and a dev set apart from them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llmmt.corpus.overlap import Overlap
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress, say
from llmmt.stages.data.held_out import FEWEST_TO_HOLD_OUT, hold_out
from llmmt.stages.nmt.finetune import ModelVocabulary
from llmmt.stages.nmt.vocabulary import learn_from_pairs
from llmmt.tokens.seq2seq.datasets import Framing, StoredRows, TranslationDataset
from llmmt.tokens.seq2seq.vocabulary import JointVocabulary, write_frequencies
from llmmt.tokens.sequences import BLOCK, Ints, Sequences

Vocabulary = JointVocabulary | ModelVocabulary
_SIDES = ("source", "target")


class _Written(NamedTuple):
    pairs: int
    too_long: int
    counts: Ints


def prepare_pairs(
    corpus: Corpus, dev: Corpus | None, vocabulary: Vocabulary | int, limit: int, folder: Path
) -> dict[str, int]:
    """Write the splits and the vocabulary, and return counts. `vocabulary` may be a size."""
    emptied(folder)
    found, removed_as = corpus.check(), "dev_overlap" if dev else "held_out"
    if dev:
        dev.check()
    elif found.pairs >= FEWEST_TO_HOLD_OUT:
        dev = hold_out(corpus, found.pairs, folder / "dev.tsv")
    held_out = Overlap([dev] if dev else [])

    def training() -> Iterator[Pair]:
        return (pair for pair in corpus.pairs() if pair not in held_out)

    if next(training(), None) is None:
        raise LlmmtError(f"Every pair of {corpus} overlaps the dev set. Give another --dev.")
    if isinstance(vocabulary, int):
        vocabulary = learn_from_pairs(training(), found.pairs, vocabulary)
    train = _write(training(), found.pairs, vocabulary, limit, folder / "train")
    checked = _write(dev.pairs(), None, vocabulary, limit, folder / "dev") if dev else None
    vocabulary.save(folder, corpus.langs)
    write_frequencies(folder, train.counts)
    return {
        "pairs": train.pairs,
        "dev_pairs": checked.pairs if checked else 0,
        removed_as: found.pairs - train.pairs - train.too_long,
        "too_long": train.too_long,
        "dev_too_long": checked.too_long if checked else 0,
        "empty_side": found.empty,
        "vocabulary": len(vocabulary),
    }


def open_pairs(split: Path, vocabulary: Vocabulary) -> TranslationDataset:
    sources, targets = (StoredRows(Sequences.open(split / s, vocabulary.dtype)) for s in _SIDES)
    framing = vocabulary.framing if isinstance(vocabulary, ModelVocabulary) else Framing()
    return TranslationDataset(sources, targets, framing)


def _write(
    pairs: Iterable[Pair], total: int | None, vocabulary: Vocabulary, limit: int, split: Path
) -> _Written:
    split.mkdir()
    counts, written, too_long = np.zeros(len(vocabulary), np.int64), 0, 0
    with progress(f"tokenizing {split.name}", total, "pairs") as bar:
        for block in batched(pairs, BLOCK):
            sides = vocabulary.encode_pairs(block)
            fitting = np.flatnonzero(np.maximum(sides[0].lengths, sides[1].lengths) <= limit)
            for name, side in zip(_SIDES, sides, strict=True):
                kept = side.take(fitting, side.starts())
                kept.append_to(split / name)
                counts += np.bincount(kept.ids, minlength=len(counts))
            written, too_long = written + len(fitting), too_long + len(block) - len(fitting)
            bar.update(len(block))
    if not written:
        raise LlmmtError(f"Every {split.name} pair has over {limit:,} tokens. Raise --max-length.")
    if too_long:
        say(f"nmt train: left out {too_long:,} {split.name} pairs of more than {limit:,} tokens")
    return _Written(written, too_long, counts)
