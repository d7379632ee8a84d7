"""The rows that an encoder-decoder is pretrained on."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llmmt.corpus.lines import sentence_blocks
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import emptied
from llmmt.runtime.iteration import batched
from llmmt.runtime.progress import progress, say
from llmmt.tokens.seq2seq.artificial import ArtificialRows, Floats
from llmmt.tokens.seq2seq.datasets import Rows, StoredRows
from llmmt.tokens.seq2seq.vocabulary import MOST_SENTENCES, JointVocabulary
from llmmt.tokens.sequences import BLOCK, Ints, Sequences, id_dtype

_MOST_DEV_ROWS = 256


class DataSplit(NamedTuple):
    train: Rows
    dev: Rows
    counts: Ints
    """How often each id occurs, or for artificial rows is expected to."""
    mean_length: float
    longest: int


class Text(NamedTuple):
    path: Path
    encoding: str


class Tokenized(NamedTuple):
    counts: Ints
    too_long: int


def artificial_split(chances: Floats, length: int, tokens: int, seed: int) -> DataSplit:
    count = math.ceil(tokens / length)
    train = ArtificialRows(chances, length, count, seed)
    dev = ArtificialRows(chances, length, min(count, _MOST_DEV_ROWS), seed, first=count)
    return DataSplit(train, dev, np.rint(chances * count * length).astype(np.int64), length, length)


def text_split(folder: Path, counts: Ints) -> DataSplit:
    sentences = Sequences.open(folder / "rows", id_dtype(len(counts)))
    lengths = sentences.lengths
    order = np.random.default_rng(0).permutation(len(lengths))
    dev, train = np.split(order, [min(_MOST_DEV_ROWS, len(order) // 20)])
    rows = StoredRows(sentences, train), StoredRows(sentences, dev)
    return DataSplit(*rows, counts, float(lengths.mean()), int(lengths.max()))


def tokenize_texts(
    texts: list[Text], vocabulary: Path | int, tokens: int, limit: int, folder: Path
) -> Tokenized:
    """Write the first `tokens` of the texts, in equal shares. `vocabulary` may be a size."""
    emptied(folder)
    if isinstance(vocabulary, Path):
        joint = JointVocabulary.open(vocabulary)
    else:
        samples = (islice(_sentences(text), MOST_SENTENCES // len(texts)) for text in texts)
        joint = JointVocabulary.learn(chain(*samples), vocabulary)
    counts, too_long = np.zeros(len(joint), np.int64), 0
    share = math.ceil(tokens / len(texts))
    if len(texts) > 1:  # the shorter text decides, so that the halves stay equal
        share = min(sum(len(b.ids) for b, _ in _blocks(t, joint, share, limit)) for t in texts)
    for text in texts:
        for block, skipped in _blocks(text, joint, share, limit):
            block.append_to(folder / "rows")
            counts += joint.count(block)
            too_long += skipped
    if counts.sum() < tokens:
        say(f"nmt pretrain: the text gives only {counts.sum():,} of the {tokens:,} tokens")
    return Tokenized(counts, too_long)


def _sentences(text: Text) -> Iterator[str]:
    return filter(None, chain.from_iterable(sentence_blocks(*text)))


def _blocks(
    text: Text, vocabulary: JointVocabulary, tokens: int, limit: int
) -> Iterator[tuple[Sequences, int]]:
    """Tokenized blocks up to `tokens` in all, each with its count of over-long sentences."""
    taken = 0
    with progress(f"tokenizing {text.path.name}", tokens, "tokens") as bar:
        for lines in batched(_sentences(text), BLOCK):
            block = vocabulary.encode(lines)
            lengths = block.lengths * (block.lengths <= limit)
            wanted = taken + np.cumsum(lengths) - lengths < tokens
            kept = block.take(np.flatnonzero(wanted & (lengths > 0)), block.starts())
            yield kept, int((wanted & (block.lengths > limit)).sum())
            taken += len(kept.ids)
            bar.update(len(kept.ids))
            if taken >= tokens:
                return
    if not taken:
        raise LlmmtError(
            f"{text.path} has no sentence of {limit:,} tokens or fewer. Check the file."
        )
