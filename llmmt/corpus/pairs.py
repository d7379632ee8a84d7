"""The one reader of parallel corpora."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from llmmt.corpus.languages import Langs, LangsField, looks_swapped
from llmmt.corpus.lines import one_line, read_lines
from llmmt.corpus.table import read_table
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.progress import progress
from llmmt.runtime.settings import Role, Settings

_SAMPLE_PAIRS = 500
T = TypeVar("T")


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


@dataclass(frozen=True)
class Corpus:
    """One file holding both sides, or two aligned files. It streams, as often as asked."""

    files: tuple[Path, ...]
    langs: Langs
    columns: tuple[int, int] | None = None
    encoding: str = "utf-8"

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    def rows(self) -> Iterator[Pair]:
        """Every line, those with an empty side too."""
        if len(self.files) == 1:
            sides = read_table(self.files[0], self.langs, self.columns, self.encoding)
        else:
            sides = self._aligned()
        return (Pair(one_line(source), one_line(target)) for source, target in sides)

    def pairs(self) -> Iterator[Pair]:
        """The lines that have text on both sides."""
        return filter(all, self.rows())

    def sample(self) -> list[Pair]:
        return list(islice(self.pairs(), _SAMPLE_PAIRS))

    def check(self) -> PairCount:
        """Read it all once, so that a fault on the last line stops a job before its long work."""
        sample = self.sample()
        if not sample:
            raise LlmmtError(f"{self}: no line has text on both sides. Check the corpus.")
        if looks_swapped(self.langs, *map("".join, zip(*sample, strict=True))):
            remedy = "Swap the two files" if len(self.files) == 2 else "Name the --columns, as 2,1"
            raise LlmmtError(
                f"{self}: the text looks like {self.langs.reversed}, not {self.langs}. "
                f"{remedy}, or use --langs {self.langs.reversed}."
            )
        pairs = empty = 0
        with progress(f"checking {self.files[0].name}", None, "lines") as bar:
            for block in batched(self.rows(), 4096):
                whole = sum(map(all, block))
                pairs += whole
                empty += sum(map(any, block)) - whole
                bar.update(len(block))
        return PairCount(pairs, empty)

    def _aligned(self) -> Iterator[tuple[str, str]]:
        files = self.files
        if tuple(map(_named_language, files)) == self.langs.reversed:
            files = files[::-1]
        sides = zip_longest(*(read_lines(file, self.encoding) for file in files))
        for number, (source, target) in enumerate(sides, 1):
            if source is None or target is None:
                # Blank lines after the end of both texts shift nothing.
                surplus = [source or target or "", *("".join(filter(None, x)) for x in sides)]
                if any(line.strip() for line in surplus):
                    short, long = files if source is None else files[::-1]
                    raise LlmmtError(
                        f"{short} has {number - 1:,} lines but {long} has "
                        f"{number - 1 + len(surplus):,}. Each line needs its translation on the "
                        "same line of the other file."
                    )
                return
            yield source, target


def _named_language(file: Path) -> str:
    """`ja`, for train.ja or train.ja.gz."""
    return Path(file.name.removesuffix(".gz").removesuffix(".xz")).suffix[1:].lower()


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while block := list(islice(iterator, size)):
        yield block


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    """Source, tab, target. The reader has made sure that no sentence holds a tab or a break."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{source}\t{target}\n" for source, target in pairs)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"{name!r} is no encoding. Try utf-8, utf-16 or cp932") from None


CorpusFiles = Annotated[list[Path], Field(min_length=1, max_length=2), BeforeValidator(as_list)]
Columns = Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(split_commas)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]


class CorpusInput(Settings):
    """The settings of every stage that reads a corpus."""

    corpus: Annotated[CorpusFiles, Role.POSITIONAL]
    """One tab-separated file, or two aligned files with the source first."""
    langs: LangsField
    """The source and the target language, as in en-ja."""
    columns: Columns = None
    """The source's and the target's column, counted from 1, as in 2,3."""
    encoding: Encoding = "utf-8"
    """The text encoding of the corpus."""

    def open_corpus(self) -> Corpus:
        return Corpus(tuple(self.corpus), self.langs, self.columns, self.encoding)
