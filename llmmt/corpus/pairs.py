"""The one reader of parallel corpora."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple, cast

from llmmt.corpus.identify import SAMPLE_LINES, is_swapped
from llmmt.corpus.in_memory import shown_name
from llmmt.corpus.readers.blocks import Block, ReadOptions
from llmmt.corpus.readers.formats import is_aligned, read_blocks
from llmmt.corpus.readers.sides import refusing_non_text
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress


class Pair(NamedTuple):
    source: str
    target: str

    @property
    def reversed(self) -> "Pair":
        return Pair(self.target, self.source)


class PairCount(NamedTuple):
    pairs: int
    empty: int
    """Lines with text on one side only. `Corpus.pairs` leaves them out."""


class Corpus(ReadOptions):
    """Files holding both sides, or two aligned files. Each pass streams them from disk again."""

    def __str__(self) -> str:
        return " and ".join(map(shown_name, self.files[:2])) + " etc." * (len(self.files) > 2)

    def blocks(self) -> Iterator[Block]:
        """`rows`, as lists of sources and of targets. It is the fastest way through a corpus."""
        return refusing_non_text(read_blocks(self), str(self))

    def rows(self) -> Iterator[Pair]:
        """Every line, those with an empty side too."""
        sides = chain.from_iterable(zip(*block, strict=True) for block in self.blocks())
        # Pair's own constructor is a Python function, and would double the time of reading.
        return cast(Iterator[Pair], map(tuple.__new__, repeat(Pair), sides))

    def pairs(self) -> Iterator[Pair]:
        """The lines that have text on both sides."""
        return filter(all, self.rows())

    def sample(self) -> list[Pair]:
        return list(islice(self.pairs(), SAMPLE_LINES))

    def check(self) -> PairCount:
        """Read it all once, so that a fault on the last line stops a job before its long work."""
        self.check_direction()
        pairs = empty = 0
        with progress(f"checking {self.files[0].name}", None, "lines") as bar:
            for sources, targets in self.blocks():
                if all(sources) and all(targets):
                    pairs += len(sources)
                else:
                    sides = [bool(s) + bool(t) for s, t in zip(sources, targets, strict=True)]
                    pairs, empty = pairs + sides.count(2), empty + sides.count(1)
                bar.update(len(sources))
        return PairCount(pairs, empty)

    def check_direction(self) -> None:
        """Refuse a corpus whose first pairs are the wrong way round, or that has none."""
        sample = self.sample()
        if not sample:
            raise LlmmtError(
                f"{self}: no line has text on both sides, in {self.langs}. Check the corpus."
            )
        if is_swapped(self.langs, *zip(*sample, strict=True)):
            remedy = (
                "Swap the two files" if is_aligned(self.files) else "Name the --columns, as 2,1"
            )
            raise LlmmtError(
                f"{self}: the text looks like {self.langs.reversed}, not {self.langs}. "
                f"{remedy}, or use --langs {self.langs.reversed}."
            )


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    """Write plain TSV. It needs no quoting, as the reader leaves no tab or break in a sentence."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{source}\t{target}\n" for source, target in pairs)
