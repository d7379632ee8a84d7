"""Estimating how much text a corpus holds, without reading all of a large one."""

from typing import NamedTuple, Self

from llmmt.corpus.pairs import Corpus
from llmmt.corpus.streams import uncompressed
from llmmt.tokens.tokenizer import Tokenizer

# JParaCrawl's 88 tokens a pair stand in for a corpus and a tokenizer that are not at hand.
_BYTES_A_PAIR, _BYTES_A_TOKEN = 290, 3.3
_COUNTED_BYTES = 2**26
_COMPRESSION = 3


class Volume(NamedTuple):
    pairs: float
    bytes: float
    sample: tuple[str, ...] = ()
    """Some of its sentences."""

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        pairs = corpus.sample()
        sample = tuple(side for pair in pairs for side in pair)
        each = len("\t".join(sample).encode()) / max(1, len(pairs))
        size = sum(
            file.stat().st_size * (1 if uncompressed(file) == file else _COMPRESSION)
            for file in corpus.files
        )
        count = sum(1 for _ in corpus.pairs()) if size < _COUNTED_BYTES else size / max(1, each)
        return cls(count, count * each, sample)

    @classmethod
    def of_lines(cls, lines: int) -> Self:
        return cls(lines, lines * _BYTES_A_PAIR)

    def at_most(self, pairs: float | None) -> "Volume":
        share = min(1, pairs / self.pairs) if pairs and self.pairs else 1
        return Volume(share * self.pairs, share * self.bytes, self.sample)

    def joined(self, other: "Volume") -> "Volume":
        larger = max(self, other, key=lambda volume: volume.bytes)
        return Volume(self.pairs + other.pairs, self.bytes + other.bytes, larger.sample)

    def tokens(self, tokenizer: Tokenizer | None = None) -> float:
        if tokenizer is None or not self.sample:
            return self.bytes / _BYTES_A_TOKEN
        tokens = sum(map(len, tokenizer.encode(self.sample))) + len(self.sample)
        return self.bytes * tokens / len("\t".join(self.sample).encode())
