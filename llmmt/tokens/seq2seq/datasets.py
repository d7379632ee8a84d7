"""An encoder-decoder's training datasets: translation, auto-encoding and MASS."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from llmmt.tokens.seq2seq.artificial import Draw, uniform
from llmmt.tokens.seq2seq.vocabulary import END, MASK, SPECIALS
from llmmt.tokens.sequences import Ints, Sequences


class Seq2SeqExamples(NamedTuple):
    sources: Sequences
    targets: Sequences
    openers: Ints
    """The decoder's start token. Its other inputs are the targets, shifted right."""
    offsets: Ints
    """The position of that first input."""


class Seq2SeqDataset(Protocol):
    def __len__(self) -> int: ...

    def examples(self, indices: Ints) -> Seq2SeqExamples:
        """Index `i` is example `i % len(self)`, with any noise drawn anew in each epoch."""


class Rows(Protocol):
    def __len__(self) -> int: ...

    def take(self, indices: Ints) -> Sequences: ...


class StoredRows:
    """Sentences on disk: all of them, or those `chosen`."""

    def __init__(self, sequences: Sequences, chosen: Ints | None = None) -> None:
        self._sequences, self._starts = sequences, sequences.starts()
        self._chosen = np.arange(len(self._starts)) if chosen is None else chosen
        self.lengths = sequences.lengths[self._chosen]

    def __len__(self) -> int:
        return len(self._chosen)

    def take(self, indices: Ints) -> Sequences:
        return self._sequences.take(self._chosen[indices], self._starts)


def places_within(lengths: Ints) -> Ints:
    """Each token's position within its sequence, for sequences laid end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class Framing(NamedTuple):
    """The special tokens that a model expects around its sentences."""

    source_ending: tuple[int, ...] = (END,)
    start: int = END
    end: int = END

    def examples(self, sources: Sequences, targets: Sequences) -> Seq2SeqExamples:
        zeros = np.zeros(len(sources.lengths), np.int64)
        sources = sources.each_followed_by(list(self.source_ending))
        return Seq2SeqExamples(
            sources, targets.each_followed_by([self.end]), zeros + self.start, zeros
        )


@dataclass(frozen=True)
class TranslationDataset:
    sources: StoredRows
    targets: StoredRows
    framing: Framing = field(default_factory=Framing)

    def __len__(self) -> int:
        return len(self.sources)

    def examples(self, indices: Ints) -> Seq2SeqExamples:
        indices = indices % len(self)
        return self.framing.examples(self.sources.take(indices), self.targets.take(indices))


@dataclass(frozen=True)
class AutoEncodingDataset:
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def examples(self, indices: Ints) -> Seq2SeqExamples:
        rows = self.rows.take(indices % len(self))
        return Framing().examples(rows, rows)


@dataclass(frozen=True)
class MassDataset:
    """The encoder sees a row with one span hidden, and the decoder writes that span alone."""

    rows: Rows
    share: float
    vocabulary: int
    seed: int

    def __len__(self) -> int:
        return len(self.rows)

    def examples(self, indices: Ints) -> Seq2SeqExamples:
        rows = self.rows.take(indices % len(self))
        spans = np.maximum(1, np.rint(self.share * rows.lengths)).astype(np.int64)
        starts = self._starts(indices, rows.lengths - spans)
        firsts, places = rows.starts() + starts, places_within(spans)
        hidden = np.repeat(firsts, spans) + places
        noisy = rows.ids.copy()
        noisy[hidden] = self._noise(rows.ids[hidden], np.repeat(indices, spans), places)
        return Seq2SeqExamples(
            sources=Sequences(noisy, rows.lengths).each_followed_by([END]),
            targets=Sequences(rows.ids[hidden], spans),
            openers=np.where(starts > 0, rows.ids[firsts - 1], END),
            offsets=starts,
        )

    def _starts(self, indices: Ints, latest: Ints) -> Ints:
        rule = uniform(self.seed, Draw.SPAN_RULE, indices)
        anywhere = (uniform(self.seed, Draw.SPAN_START, indices) * (latest + 1)).astype(np.int64)
        return np.select([rule < 0.2, rule < 0.4], [0, latest], anywhere)

    def _noise(self, ids: Ints, indices: Ints, places: Ints) -> Ints:
        rule = uniform(self.seed, Draw.NOISE_RULE, indices, places)
        draws = uniform(self.seed, Draw.NOISE_TOKEN, indices, places)
        others = SPECIALS + (draws * (self.vocabulary - SPECIALS)).astype(np.int64)
        return np.select([rule < 0.8, rule < 0.9], [MASK, others], ids)
