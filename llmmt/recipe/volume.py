"""Estimating how much text a corpus holds, without reading all of a large one."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from llmmt.corpus.identify import SAMPLE_LINES
from llmmt.corpus.pairs import Corpus
from llmmt.corpus.streams import uncompressed
from llmmt.stages.data.synthesize.text import sentences
from llmmt.tokens.tokenizer import Tokenizer

# JParaCrawl's 88 tokens a pair stand in for a corpus and a tokenizer that are not at hand.
_BYTES_A_PAIR, _BYTES_A_TOKEN = 290, 3.3
_COUNTED_BYTES = 2**26
_COMPRESSION = 3


def weighted_total(counts: Sequence[float], weights: Sequence[float] | None) -> float:
    """The size of an epoch that goes through each corpus as many times as its weight says."""
    return sum(map(math.prod, zip(counts, weights or [1] * len(counts), strict=True)))


class Volume(NamedTuple):
    pairs: float
    bytes: float
    sample: tuple[str, ...] = ()
    """Some of its sentences."""

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        return cls._of_rows(corpus.sample(), corpus.pairs(), corpus.files)

    @classmethod
    def of_text(cls, files: Sequence[Path], encoding: str) -> Self:
        """Monolingual text, once each line has a translation of its own size."""
        first = islice(sentences(files, encoding), SAMPLE_LINES)
        volume = cls._of_rows([(line,) for line in first], sentences(files, encoding), files)
        return volume._replace(bytes=2 * volume.bytes)

    @classmethod
    def _of_rows(
        cls, first: Sequence[tuple[str, ...]], rows: Iterable[object], files: Sequence[Path]
    ) -> Self:
        sample = tuple(side for row in first for side in row)
        each = len("\t".join(sample).encode()) / max(1, len(first))
        size = sum(
            file.stat().st_size * (1 if uncompressed(file) == file else _COMPRESSION)
            for file in files
        )
        count = sum(1 for _ in rows) if size < _COUNTED_BYTES else size / max(1, each)
        return cls(count, count * each, sample)

    @classmethod
    def of_lines(cls, lines: int) -> Self:
        return cls(lines, lines * _BYTES_A_PAIR)

    def at_most(self, pairs: float | None) -> "Volume":
        share = min(1, pairs / self.pairs) if pairs and self.pairs else 1
        return self.times(share)

    def times(self, factor: float) -> "Volume":
        return Volume(factor * self.pairs, factor * self.bytes, self.sample)

    def joined(self, other: "Volume") -> "Volume":
        larger = max(self, other, key=lambda volume: volume.bytes)
        return Volume(self.pairs + other.pairs, self.bytes + other.bytes, larger.sample)

    def tokens(self, tokenizer: Tokenizer | None = None) -> float:
        if tokenizer is None or not self.sample:
            return self.bytes / _BYTES_A_TOKEN
        tokens = sum(map(len, tokenizer.encode(self.sample))) + len(self.sample)
        return self.bytes * tokens / len("\t".join(self.sample).encode())
