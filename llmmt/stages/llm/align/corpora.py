"""The two kinds of corpus that only alignment reads: triples, and source text alone."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, product
from typing import Annotated, Any

from pydantic import BeforeValidator

from llmmt.corpus.identify import SAMPLE_LINES, LanguageCheck
from llmmt.corpus.languages import language_name
from llmmt.corpus.lines import read_lines, sentence_blocks
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.corpus.readers.blocks import Block
from llmmt.corpus.readers.formats import has_own_reader, is_aligned
from llmmt.corpus.readers.titles import names_language
from llmmt.corpus.streams import format_of, open_text, version
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import split_commas

Column = int | str
_REJECTED, _SOURCE_TITLES = "rejected", ("source", "src")
_SNIFFED_CHARS = 2**16


def _three_columns(value: Any) -> Any:
    names = split_commas(value)
    if not isinstance(names, list | tuple):
        return names
    numbers = [int(name) for name in names if str(name).isdecimal()]
    if len(set(names)) != 3 or len(names) != 3 or not all(names) or 0 in numbers:
        raise ValueError("give three numbers counted from 1, as in 1,2,3, or three titles")
    return numbers if len(numbers) == 3 else list(map(str, names))


ThreeColumns = Annotated[tuple[Column, Column, Column], BeforeValidator(_three_columns)]
"""The source's, the chosen and the rejected translation's."""


@dataclass(frozen=True)
class Triples(Corpus):
    """A table or records. Its pairs are the sources with their chosen translations."""

    rejected_column: Column = _REJECTED

    @classmethod
    def of(cls, corpus: Corpus, columns: tuple[Column, Column, Column]) -> "Triples":
        """Raises if `corpus` lacks the source's, the chosen or the rejected column."""
        if not _has_columns(corpus):
            raise LlmmtError(f"{corpus}: triples must be three columns or keys of one file.")
        triples = cls(**vars(replace(corpus, columns=columns[:2])), rejected_column=columns[2])
        next(triples.with_rejected(), None)
        return triples

    @classmethod
    def found_in(cls, corpus: Corpus) -> "Triples | None":
        """The corpus as triples, if it has a column or key named `rejected`."""
        return _named_triples(corpus, version(corpus.files[0]))

    def with_rejected(self) -> Iterator[tuple[Pair, str]]:
        """Each source and its chosen translation, and the rejected one, which may be empty."""
        assert self.columns
        others = replace(self, columns=(self.columns[0], self.rejected_column)).rows()
        for number, pair in enumerate(self.rows(), 1):
            source, rejected = next(others, (None, ""))
            if source != pair.source:
                raise LlmmtError(f"{self}, triple {number}: it has no rejected translation.")
            if all(pair) and not (number == 1 and self._is_header(pair.source, rejected)):
                yield pair, rejected

    def _is_header(self, source: str, rejected: str) -> bool:
        """Columns that are given by their numbers may have titles all the same."""
        is_titled = source.casefold() in _SOURCE_TITLES or rejected.casefold() == _REJECTED
        return is_titled or names_language(source, self.langs.source, self.langs)


@lru_cache(16)
def _named_triples(corpus: Corpus, _version: object) -> Triples | None:
    if not _has_columns(corpus):
        return None
    titles = [[code, language_name(code)] for code in corpus.langs]
    sources, chosen = [*_SOURCE_TITLES, *titles[0]], ["chosen", "target", "tgt", *titles[1]]
    given = corpus.columns or ()
    others = (*given, *sources, *chosen, "prompt")
    if not (_has_rejected_key(corpus) or any(_reads(corpus, x, _REJECTED) for x in others)):
        return None
    for source, target in [given] if given else product(sources, chosen):
        if _reads(corpus, source, _REJECTED) and _reads(corpus, source, target):
            return Triples.of(corpus, (source, target, _REJECTED))
    raise LlmmtError(
        f"{corpus} has rejected translations, but cannot be read as source, chosen and rejected. "
        "Name the three, as in --triples prompt,chosen,rejected. The first is the bare sentence."
    )


def _reads(corpus: Corpus, *columns: Column) -> bool:
    try:
        next(replace(corpus, columns=(columns[0], columns[1])).rows(), None)
    except LlmmtError:
        return False
    return True


def _has_columns(corpus: Corpus) -> bool:
    """A format that holds only pairs gives them whatever columns are asked for."""
    return not is_aligned(corpus.files) and not _reads(corpus, "no such source", "no such target")


def _has_rejected_key(corpus: Corpus) -> bool:
    """Whether JSON has one near its start, even if some records lack it."""
    if format_of(file := corpus.files[0]) not in ("json", "jsonl", "ndjson"):
        return False
    with open_text(file, corpus.encoding, "replace") as opened:
        return bool(re.search(rf'"{_REJECTED}"\s*:', opened.read(_SNIFFED_CHARS)))


class SourceText(Corpus):
    """One sentence a line, with no translations. A sentence stands on both sides of its pair."""

    @classmethod
    def found_in(cls, corpus: Corpus) -> "SourceText | None":
        """The corpus as source text, if it is one plain file that has no second column."""
        file, *others = corpus.files
        if others or corpus.columns or corpus.delimiter or has_own_reader(file):
            return None
        head = [x for x in islice(read_lines(file, corpus.encoding), SAMPLE_LINES) if x.strip()]
        if 2 * sum("\t" in line.strip() or "|||" in line for line in head) > len(head):
            return None
        with suppress(LlmmtError):
            if corpus.sample():  # a header names its columns
                return None
        return cls(**vars(corpus))

    def blocks(self) -> Iterator[Block]:
        return ((lines, lines) for lines in sentence_blocks(self.files[0], self.encoding))

    def check_direction(self) -> None:
        sources = [pair.source for pair in self.sample()]
        if not sources:
            raise LlmmtError(f"{self} has no text. Check the file.")
        if 2 * sum(map(LanguageCheck(*self.langs).is_foreign, sources)) > len(sources):
            raise LlmmtError(
                f"{self}: the text does not look like {self.langs.source}. Give --langs with the "
                "text's language first."
            )
