"""The one reader of parallel corpora."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

from pydantic import AfterValidator, BeforeValidator, Field

from llmmt.corpus.blocks import Block, Quotes, Reading
from llmmt.corpus.direction import SAMPLE_LINES, is_swapped
from llmmt.corpus.formats import is_aligned, read_blocks
from llmmt.corpus.languages import Langs, LangsField
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import Role, Settings, as_list, split_commas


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


class Corpus(Reading):
    """Files holding both sides, or two aligned files. It streams, as often as asked."""

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    def blocks(self) -> Iterator[Block]:
        """`rows`, as lists of sources and of targets. It is the fastest way through a corpus."""
        return read_blocks(self)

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
    """Source, tab, target. The reader has made sure that no sentence holds a tab or a break."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{source}\t{target}\n" for source, target in pairs)


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)  # which refuses hex and the other codecs that are not for text
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is no encoding. Try utf-8, utf-16 or cp932") from None


def _two_columns(value: Any) -> Any:
    names = split_commas(value)
    if not isinstance(names, list | tuple):
        return names
    numbers = [int(name) for name in names if str(name).isdecimal()]
    if len(names) != 2 or not all(names) or len(numbers) == 1 or 0 in numbers:
        raise ValueError("give two numbers counted from 1, as in 2,3, or two titles")
    return numbers or names


def _delimiter(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValueError(f"{text!r} cannot separate cells. Try ';' or tab")
    return "\t" if text in ("tab", "\\t") else text


CorpusFiles = Annotated[list[Path], Field(min_length=1, max_length=2), BeforeValidator(as_list)]
Columns = Annotated[tuple[int | str, int | str] | None, BeforeValidator(_two_columns)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]


class CorpusOptions(Settings):
    """A corpus, and what its files may leave in doubt."""

    corpus: Annotated[CorpusFiles, Role.POSITIONAL]
    """One file with both sides, two aligned files with the source first, or a public set's name."""
    columns: Columns = None
    """The source's and the target's column, by number from 1 or by title, as in 2,3."""
    encoding: Encoding = "utf-8"
    """The text encoding of the corpus, such as utf-16 or cp932 (Shift_JIS)."""
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    """What separates a table's cells, if the file leaves that in doubt."""
    quotes: Quotes | None = None
    """Whether a table's quotation marks are CSV's or part of the text, if that is in doubt."""
    sheet: str | None = None
    """The sheet of a workbook, if several could be meant."""

    def open(self, langs: Langs) -> Corpus:
        """The corpus as real files. A public set is downloaded if need be."""
        from llmmt.corpus.sources import locate  # which reads its downloads as a Corpus

        files, is_public = locate(self.corpus, langs)
        if is_public:
            return Corpus(files, langs)
        options = self.columns, self.encoding, self.delimiter, self.quotes, self.sheet
        return Corpus(files, langs, *options)


class CorpusInput(CorpusOptions):
    """The settings of every stage that reads a corpus."""

    langs: LangsField
    """The source and the target language, as in en-ja."""

    def open_corpus(self) -> Corpus:
        return self.open(self.langs)
